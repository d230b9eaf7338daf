"""The same file operations in an emptyDir and in each kind of volume. Only what docs/volumes.md lists may differ.

The emptyDir is a directory on an ext4 disk made with the defaults, or for Memory a tmpfs as kubelet mounts it.
"""

import errno
import json
import re
import sys
from pathlib import Path

import pytest

from tests.node import file_operations
from tests.node.kubelet import GIB, MIB, SMALL, Claim, inline
from tests.node.workload import run

pytestmark = pytest.mark.kernel

REPOSITORY = Path(__file__).parents[2]
USERS = (0, 1000)
SIZE = 16 * MIB

# The words by which each row of the table is known, and the operation that shows it.
ROWS = {
    "A full volume": "more_than_the_size",
    "number of files": "very_many_files",
    "Setuid": "setuid_programs",
    "Device nodes": "device_nodes",
    "2038": "timestamps_after_2038",
    "symbolic link": "long_symbolic_links",
    "EEXIST": "rename_onto_a_directory",
    "extended attributes": "very_large_extended_attributes",
}
FS_TYPES_OF = {
    "By hand": {"tmpfs", "ext4", "xfs"},
    "Disk": {"ext4", "xfs"},
    "Memory": {"tmpfs"},
    "ext4": {"ext4"},
    "XFS": {"xfs"},
}


def documented(fs_type):
    """The operations that the table says differ on this file system."""
    section = (
        (REPOSITORY / "docs/volumes.md")
        .read_text()
        .partition("## Differences from an `emptyDir`\n")[2]
        .partition("\n## ")[0]
    )
    operations = set()
    for difference, volumes in re.findall(r"^\| (.+?) \| (.+?) \|", section, re.MULTILINE)[1:]:
        shown_by = [operation for words, operation in ROWS.items() if words in difference]
        assert len(shown_by) == 1, f"no single operation shows this row: {difference}"
        if any(fs_type in FS_TYPES_OF[each] for each in volumes.split(", ")):
            operations.update(shown_by)
    return operations


def outcomes(directory, uid, size):
    return json.loads(run(sys.executable, "-m", file_operations.__name__, directory, uid, size, cwd=REPOSITORY))


@pytest.fixture(scope="module")
def in_an_emptydir():
    """Gives the outcomes there, which several kinds of volume share."""
    known = {}

    def get(driver, fs_type, uid, size):
        if (fs_type, uid) not in known:
            directory = driver.data_dir / f"empty-dir-{uid}"
            directory.mkdir()
            if fs_type == "tmpfs":
                run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory)
            directory.chmod(0o777)
            known[fs_type, uid] = outcomes(directory, uid, size)
        return known[fs_type, uid]

    return get


def in_a_claim(driver, fs_type, size):
    return Claim(driver, fs_type, size).create().in_pod()


def with_attributes(**attributes):
    return lambda driver, fs_type, size: inline(driver, fs_type, size, **attributes)


# How each kind of volume is made, and the differences that its attributes remove.
KINDS = [
    pytest.param("tmpfs", inline, set(), id="tmpfs"),
    pytest.param("ext4", inline, set(), id="ext4"),
    pytest.param("ext4", with_attributes(crashSafe="false"), set(), id="not crash-safe"),
    pytest.param(
        "ext4", with_attributes(nosuid="false", nodev="false"), {"setuid_programs", "device_nodes"}, id="suid"
    ),
    pytest.param("ext4", with_attributes(reserve="false"), set(), id="unreserved"),
    pytest.param(
        "xfs", with_attributes(reserve="false"), {"timestamps_after_2038"}, id="unreserved xfs", marks=pytest.mark.xfs
    ),
    pytest.param("xfs", inline, set(), id="xfs", marks=pytest.mark.xfs),
    pytest.param("ext4", in_a_claim, set(), id="claim"),
]


@pytest.mark.dealt
@pytest.mark.parametrize(("fs_type", "make", "removed"), KINDS)
def test_a_volume_differs_from_an_emptydir_only_as_documented(on_own_disk, in_an_emptydir, fs_type, make, removed):
    driver, size, differences = on_own_disk(2 * GIB, "--allow-unreserved"), max(SIZE, SMALL[fs_type]), {}
    for uid in USERS:
        expected = in_an_emptydir(driver, fs_type, uid, size)
        found = outcomes(make(driver, fs_type, size).publish().target, uid, size)
        for name in expected:
            steps = zip(expected[name], found[name], strict=True)
            if first := next(((plain, ours) for plain, ours in steps if plain != ours), None):
                differences[name] = f"as user {uid}, {first[0]} in an emptyDir and {first[1]} in the volume"
    assert differences.keys() == documented(fs_type) - removed, json.dumps(differences, indent=2)


@pytest.mark.any_kernel
@pytest.mark.parametrize("uid", USERS)
def test_the_seeded_steps_do_not_agree_merely_by_failing(on_own_disk, in_an_emptydir, uid):
    steps = in_an_emptydir(on_own_disk(GIB), "ext4", uid, SIZE)["seeded_steps"]
    succeeded = [call for call, _, outcome, _ in steps if outcome not in errno.errorcode.values()]
    assert set(succeeded) == {call for call, *_ in steps}
    assert len(succeeded) > len(steps) / 4
