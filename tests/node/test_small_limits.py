"""With the default headroom, a small limit holds as many files as kubelet would allow in a plain emptyDir."""

import os

import pytest

from bulkhead.linux.files import opened
from tests.node.kubelet import DEFAULT_HEADROOM, KIB, MIB, AdoptedPod
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import out_of_space, run

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]


@pytest.fixture(params=["emptyDir", "layer"])
def directory_limited_to(request, make_driver, api):
    """Gives an adopted emptyDir with that sizeLimit, or /tmp in a container with that ephemeral-storage limit."""

    def empty_dir(limit):
        pod = AdoptedPod(runtime.driver, api, {"v": limit}, settings=DEFAULT_HEADROOM)
        pod.publish()
        assert pod.covered() == ["v"]
        return pod["v"]

    def layer(limit):
        main = Container(runtime, whole_pod(runtime.driver, api, DEFAULT_HEADROOM, limit=limit)).run()
        assert main.is_bounded()
        return main.root / "tmp"

    with served(make_driver(constants=constants()), api) as runtime:
        runtime.wait_for_plugin()
        yield empty_dir if request.param == "emptyDir" else layer


@pytest.mark.parametrize(("limit", "count"), [("1Mi", 10_000), ("10Mi", 50_000)])
def test_many_empty_files_fit(directory_limited_to, limit, count):
    directory = directory_limited_to(limit)
    for number in range(count):
        os.mknod(directory / str(number))
    assert len(os.listdir(directory)) == count


def test_files_that_fragment_the_free_space_fit_up_to_the_limit(directory_limited_to):
    """Each file keeps one block of four, which leaves gaps that are too small for a new chunk of XFS inodes."""
    directory = directory_limited_to("32Mi")
    with out_of_space():
        for number in range(100_000):
            with opened(directory / str(number), os.O_WRONLY | os.O_CREAT) as file:
                os.posix_fallocate(file, 0, 16 * KIB)
                os.write(file, bytes(3000))
                os.ftruncate(file, 3000)
    used = int(run("du", "--summarize", "--block-size=1", directory).split()[0])
    assert used >= 32 * MIB, f"ENOSPC after {number} files, when du shows {used / MIB:.1f} MiB"
