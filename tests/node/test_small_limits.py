"""With the default headroom, a small limit holds as many files as kubelet would allow in a plain emptyDir."""

import os

import pytest

from bulkhead.linux.files import opened
from tests.node.kubelet import DEFAULT_HEADROOM, KIB, MIB, AdoptedPod
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import fill, out_of_space, run
from tests.support.waiting import wait_until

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


def fragment(directory):
    """Make files until ENOSPC. Each keeps one block of four, which leaves gaps too small for new XFS inodes."""
    with out_of_space():
        for number in range(100_000):
            with opened(directory / str(number), os.O_WRONLY | os.O_CREAT) as file:
                os.posix_fallocate(file, 0, 16 * KIB)
                os.write(file, bytes(3000))
                os.ftruncate(file, 3000)


def test_files_that_fragment_the_free_space_fit_up_to_the_limit(directory_limited_to):
    fragment(directory := directory_limited_to("32Mi"))
    assert int(run("du", "--summarize", "--block-size=1", directory).split()[0]) >= 32 * MIB


def test_where_they_do_not_fit_the_events_name_the_cause(adopting_driver, api):
    (pod := AdoptedPod(adopting_driver, api, {"v": "32Mi", "full": "16Mi"}, settings={"headroom": "100%"})).publish()
    fill(pod["full"] / "file")
    fragment(pod["v"])
    (message,) = wait_until(lambda: pod.events("VolumeAbnormal"))
    assert message.startswith('Volume "v" is abnormal: its free space is too fragmented')
    pod.empty()
    pod.unpublish()
    last = wait_until(lambda: pod.events("VolumeAbnormal")[1:])
    assert [each.partition(" had a fault before pod")[0] for each in last] == ['Volume "v"']
