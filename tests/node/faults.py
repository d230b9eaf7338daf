"""Kills or fails the driver at the nth step of its next call, with no help from the driver's code.

A step is a system call that changes something, or a program run. The test leaves a plan in a file, and the next call
that changes a volume takes it, acts on it, and leaves the list of its steps.
"""

import fcntl
import functools
import json
import os
import signal
import threading
import time

import grpc

from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.loop_image import LoopImage
from bulkhead.backends.image.thin.volume import ThinImageVolume
from bulkhead.backends.image.thin.xfs_volume import ThinXfsVolume
from bulkhead.backends.image.volume import ImageVolume
from bulkhead.concurrency import pool
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.linux import programs, syscalls
from bulkhead.linux.reaper import Reaper
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.service import VolumeService
from tests.support.waiting import wait_until

KILL = "kill"
HANG = "hang"

# After any other code, kubelet and the provisioner send no call to clean up.
NOT_FINAL = {"UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED"}

_OS_CALLS = ("open", "write", "fsync", "mkdir", "rmdir", "rename", "unlink", "fchmod", "fchown", "ftruncate")
_OS_CALLS += ("chmod", "chown")
_WRAPPED = [
    *((os, name) for name in _OS_CALLS),
    (fcntl, "ioctl"),
    (fcntl, "flock"),
    (syscalls, "call"),
    (programs, "run"),
]
_OPERATIONS = {
    VolumeService: ("publish", "unpublish", "create_claim", "delete_claim", "grow"),
    Layers: ("attach", "check", "exited", "remove"),
}
_ROUTINES = {
    ImageVolume: ("usage_from", "fault", "grow", "undo_growth"),
    ThinImageVolume: ("unwritten", "set_limit", "write_out", "back"),
    ThinXfsVolume: ("trim",),
    LoopImage: ("traffic",),
}

_current = threading.local()
_counting = threading.Lock()


def plan(driver, step=None, fault=None):
    """`step` is an index, a name, or a name and how many of that name to let pass.

    `fault` is KILL, HANG (until `release`) or an errno. With neither, the steps are just listed.
    """
    (driver.root / "steps").unlink(missing_ok=True)
    _publish(driver.root / "plan", json.dumps([step, fault]))


def steps(driver):
    return json.loads((driver.root / "steps").read_text())


def is_hanging(driver):
    return (driver.root / "hanging").exists()


def release(driver):
    (driver.root / "hanging").unlink()


def slow_down_the_reaper(driver):
    """The blocks of each image that is deleted from now on stay taken for a second."""
    (driver.root / "slow-reaper").touch()


def mount_ext4_in_writeback_mode(driver):
    """From its next start, so that a test of crashes can be seen to fail."""
    (driver.root / "writeback").touch()


def break_routine(driver, name, fault):
    """From now on, a method of Disk volumes fails with an errno or hangs. With a `fault` of None it works again."""
    file = driver.root / f"broken-{name}"
    if fault is None:
        file.unlink()
    else:
        _publish(file, str(fault))


def attempts(driver, name):
    """How often that method was called while it was broken."""
    return (driver.root / f"attempts-{name}").stat().st_size if (driver.root / f"attempts-{name}").exists() else 0


def past_recovery(call, code="ABORTED"):
    """Retry a call while it gets `code`. ABORTED is what a call gets that meets the reconciliation of its volume."""

    def attempt():
        try:
            call()
        except grpc.RpcError as error:
            if error.code().name != code:
                raise
            return False
        return True

    wait_until(attempt, f"the call gets no {code}")


def at_every_step(driver, set_the_stage, fault):
    """Yields a new stage after each interrupted call, with the call's error if it had one."""
    for step in range(400):
        stage = set_the_stage()
        plan(driver, step, fault)
        try:
            stage.call()
            error = None
        except grpc.RpcError as failure:
            error = failure
        if error is None and step >= len(steps(driver)):
            assert step >= 5
            stage.end()
            return
        print(f"step {step}: {error and error.details()}")
        yield stage, error
        wait_until(lambda: not driver.leftovers(), "nothing is left")
    raise AssertionError("the call has no last step")


def install(root):
    deferring = Reaper.deferring

    def slowly(reaper, path):
        if (root / "slow-reaper").exists():
            reaper._thread.submit(time.sleep, 1)
        return deferring(reaper, path)

    Reaper.deferring = slowly
    run, side_by_side = Timeouts.run, pool.side_by_side
    Timeouts.run = lambda timeouts, key, call, what: run(timeouts, key, _with_the_callers_plan(call), what)
    pool.side_by_side = lambda call, items: side_by_side(_with_the_callers_plan(call), items)
    if (root / "writeback").exists():
        options = Ext4.mount_options
        Ext4.mount_options = lambda *arguments: options(*arguments) | {"data": "writeback"}
    if (root / "no-tmpfs-ids").exists():
        os.statvfs, os.fstatvfs = _without_id(os.statvfs), _without_id(os.fstatvfs)
    for module, name in _WRAPPED:
        setattr(module, name, _as_step(getattr(module, name), name, root))
    for owner, names in _ROUTINES.items():
        for name in names:
            setattr(owner, name, _breakable(getattr(owner, name), name, root))
    for owner, names in _OPERATIONS.items():
        for name in names:
            setattr(owner, name, _as_operation(getattr(owner, name), root))


def _publish(file, text):
    """The other process reads the file as soon as it exists, so it must appear whole."""
    draft = file.with_suffix(f".{threading.get_native_id()}")
    draft.write_text(text)
    draft.rename(file)


def _with_the_callers_plan(call):
    """For a call that may run on another thread. Its steps count too."""
    callers = dict(vars(_current))

    def planned(*arguments):
        own = dict(vars(_current))
        vars(_current).update(callers)
        try:
            return call(*arguments)
        finally:
            vars(_current).clear()
            vars(_current).update(own)

    return planned


def _breakable(method, name, root):
    def wrapped(*arguments):
        while (fault := _planned_break(root, name)) == HANG:
            time.sleep(0.01)
        if fault:
            with (root / f"attempts-{name}").open("a") as attempts:
                attempts.write(".")
            raise OSError(int(fault), os.strerror(int(fault)))
        return method(*arguments)

    return wrapped


def _planned_break(root, name):
    try:
        return (root / f"broken-{name}").read_text()
    except FileNotFoundError:
        return None


def _without_id(statvfs):
    """As before Linux 5.13, where every tmpfs has the id 0."""
    return lambda place: os.statvfs_result((*statvfs(place), 0))


def _as_operation(operation, root):
    @functools.wraps(operation)
    def wrapped(*arguments, **options):
        if not (root / "plan").exists():
            return operation(*arguments, **options)
        planned = json.loads((root / "plan").read_text())
        (root / "plan").unlink()
        _current.plan, _current.steps = planned, []
        try:
            result = operation(*arguments, **options)
            if planned[1] == KILL:
                _step("reply", root)
            return result
        finally:
            taken, _current.steps = _current.steps, None
            _publish(root / "steps", json.dumps(taken))

    return wrapped


def _as_step(function, name, root):
    def wrapped(*arguments, **options):
        label = arguments[0] if name == "call" else name
        only_looks = label == "statx" or (name == "open" and not arguments[1] & (os.O_WRONLY | os.O_RDWR))
        # Learning a program's version is done once a process, and would shift the numbers of the later steps.
        only_looks |= name == "run" and options.get("on_file") is None
        if getattr(_current, "steps", None) is not None and not only_looks:
            _step(label, root)
        return function(*arguments, **options)

    return wrapped


def _step(label, root):
    with _counting:
        (wanted, fault), index = _current.plan, len(_current.steps)
        _current.steps.append(label)
        if wanted not in (index, label, [label, _current.steps.count(label) - 1]):
            return
        _current.plan[:] = [None, None]
    if fault == KILL:
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == HANG:
        (root / "hanging").write_text("")
        while (root / "hanging").exists():
            time.sleep(0.01)
    else:
        raise OSError(fault, os.strerror(fault))
