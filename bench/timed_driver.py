"""Runs `bulkhead` with a clock on its system calls. At its exit, each publish's and unpublish's times go to a file."""

import fcntl
import json
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from bulkhead.cli.main import main
from bulkhead.linux import programs, syscalls
from bulkhead.volumes.service import VolumeService

TOTAL = "total"
MKFS, MOUNT, UNMOUNT, FALLOCATE = "mkfs", "Mount calls", "Unmount", "fallocate"
FSYNC, IOCTL, FILES = "fsync", "Loop and file system ioctls", "Directories, records and settings"

_BY_SYSTEM_CALL = {
    **dict.fromkeys(("fsopen", "fsconfig", "fsmount", "move_mount", "open_tree", "mount"), MOUNT),
    "umount2": UNMOUNT,
    "fallocate": FALLOCATE,
}
_FILE_CALLS = ("open", "close", "read", "write", "mkdir", "rmdir", "rename", "unlink", "listdir")

_current = threading.local()


def _as_step(function, step_of):
    def timed(*arguments, **options):
        spent, step = getattr(_current, "spent", None), step_of(*arguments)
        if spent is None or step is None:
            return function(*arguments, **options)
        _current.spent = None  # the calls that this one makes are part of it
        start = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            spent[step] += (time.perf_counter() - start) * 1000
            _current.spent = spent

    return timed


def _as_operation(operation, finished):
    def timed(*arguments):
        spent = _current.spent = Counter()
        start = time.perf_counter()
        try:
            return operation(*arguments)
        finally:
            spent[TOTAL] = (time.perf_counter() - start) * 1000
            _current.spent = None
            finished.append(spent)

    return timed


def run(output, arguments):
    steps = [(programs, "run", MKFS), (os, "fsync", FSYNC), (fcntl, "ioctl", IOCTL)]
    for module, name, step in [*steps, *((os, name, FILES) for name in _FILE_CALLS)]:
        setattr(module, name, _as_step(getattr(module, name), lambda *_, step=step: step))
    syscalls.call = _as_step(syscalls.call, lambda name, *_: _BY_SYSTEM_CALL.get(name))
    finished = []
    for name in ("publish", "unpublish"):
        setattr(VolumeService, name, _as_operation(getattr(VolumeService, name), finished))
    os._exit = sys.exit  # the driver would end without returning here
    try:
        return main(arguments)
    finally:
        output.write_text(json.dumps(finished))


if __name__ == "__main__":
    sys.exit(run(Path(sys.argv[1]), sys.argv[2:]))
