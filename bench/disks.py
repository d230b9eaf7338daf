"""The disks on which work is measured. A node's nearly always has a journal, and this machine's may not."""

import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

from bench import real_work, throughput
from bulkhead.model import GIB

SIZE = 8 * GIB
MKFS = {"ext4": ["mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init=0"], "xfs": ["mkfs.xfs", "-q", "-K"]}

_run = partial(subprocess.run, check=True, stdout=subprocess.PIPE, text=True, timeout=300)


def on_own_disk(bench):
    return _work(bench, bench.scratch, in_full=True)


def on_new_disk(fs_type, bench):
    with new_disk(bench.scratch, fs_type) as disk:
        return _work(bench, disk, in_full=False)


def _work(bench, disk, *, in_full):
    return real_work.everyday_work(bench, disk, in_full=in_full) + throughput.input_and_output(bench, disk)


@contextmanager
def new_disk(scratch, fs_type):
    """A file system with its defaults, on a loop device with direct I/O."""
    image, directory = scratch / "disk", scratch / "d"  # short, for the sockets below it
    with ExitStack() as undo:
        undo.callback(image.unlink)
        # Written, and not only allocated, or each first write would also change the file system below.
        _run(["dd", "if=/dev/zero", f"of={image}", "bs=8M", f"count={SIZE >> 23}", "oflag=direct", "status=none"])
        _run([*MKFS[fs_type], image])
        directory.mkdir()
        undo.callback(directory.rmdir)
        device = _run(["losetup", "--find", "--show", "--direct-io=on", image]).stdout.strip()
        try:
            _run(["mount", device, directory])
        finally:
            _run(["losetup", "--detach", device])  # takes effect at the unmount
        undo.callback(_run, ["umount", "--lazy", directory])
        yield directory
