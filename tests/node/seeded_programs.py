"""Programs that work in a directory, each in a child process, and what each must find there afterwards.

A program takes numbered steps. What a step writes follows from the seed and its number, and a step succeeds only once
all of that is synced. So the outcomes of the steps are enough to say what the directory must hold.
"""

import contextlib
import errno
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from bulkhead.linux.files import opened, sync
from bulkhead.model import KIB, MIB
from tests.node.workload import run, save

OK = "ok"

_REPOSITORY = Path(__file__).parents[2]
_PREPARED_FILES = 64  # more than any test has steps


class Program:
    # Some kernels report a loop device's ENOSPC as EIO.
    mild_errors = ("ENOSPC", "EIO")

    def __init__(self, directory, seed):
        self.directory = directory
        self.seed = seed

    def prepare(self):
        """Make the files that it starts with."""

    def step(self, number):
        raise NotImplementedError

    def losses(self, synced):
        """Describes what is missing or wrong, given the numbers of the steps that succeeded."""
        raise NotImplementedError

    def content(self, number, most=20 * KIB):
        chance = random.Random(f"{self.seed} {type(self).__name__} {number}")
        return chance.randbytes(chance.randint(most // 100, most))

    def path(self, name):
        return self.directory / str(name)


class Log(Program):
    def step(self, number):
        _write(self.path("log"), self.content(number), "ab")
        sync(self.directory)

    def losses(self, synced):
        log = self.path("log").read_bytes()
        return [f"record {number} is not in the log" for number in synced if self.content(number) not in log]


class Read(Program):
    mild_errors = ()

    def prepare(self):
        for number in range(_PREPARED_FILES):
            self.path(number).write_bytes(self.content(number))

    def step(self, number):
        if read_from_disk(self.path(number)) != self.content(number):
            raise OSError(errno.EBADMSG, "it read other bytes than were written")

    def losses(self, synced):
        numbers = range(_PREPARED_FILES)
        return [f"file {each} has changed" for each in numbers if self.path(each).read_bytes() != self.content(each)]


class Delete(Program):
    prepare = Read.prepare

    def step(self, number):
        self.path(number).unlink()
        sync(self.directory)

    def losses(self, synced):
        return [f"file {number} is back" for number in synced if self.path(number).exists()]


class Replace(Program):
    def step(self, number):
        save(self.path("new"), f"{number}\n".encode() + self.content(number))
        self.path("new").rename(self.path("current"))
        sync(self.directory)

    def losses(self, synced):
        version, _, content = self.path("current").read_bytes().partition(b"\n")
        if not version.isdigit() or content != self.content(int(version)):
            return ["the file is not a whole version"]
        return [f"version {max(synced)} has gone back to {int(version)}"] if int(version) < max(synced) else []


class MakeFiles(Program):
    files_a_step = 100

    def step(self, number):
        self.path(number).mkdir()
        for name in range(self.files_a_step):
            os.mknod(f"{self.path(number)}/{name}")
        sync(self.path(number))
        sync(self.directory)

    def losses(self, synced):
        counts = {number: len(os.listdir(self.path(number))) for number in synced}
        return [f"directory {each} has {count} files" for each, count in counts.items() if count != self.files_a_step]


class Preallocate(Program):
    size = 256 * KIB

    def step(self, number):
        with opened(self.path(number), os.O_WRONLY | os.O_CREAT) as file:
            os.posix_fallocate(file, 0, self.size)
        _write(self.path(number), self.content(number, self.size), "r+b")
        sync(self.directory)

    def losses(self, synced):
        return [
            f"file {number} has changed"
            for number in synced
            if self.path(number).read_bytes() != self.content(number, self.size).ljust(self.size, b"\0")
        ]


class WriteLargeFiles(Program):
    def step(self, number):
        save(self.path(number), self._large(number))

    def losses(self, synced):
        return [f"file {each} has changed" for each in synced if self.path(each).read_bytes() != self._large(each)]

    def _large(self, number):
        piece = self.content(number)
        return piece * (2 * MIB // len(piece))


class Runner:
    """Has a child process take a program's steps. `reports` is a file on another disk, for their outcomes."""

    def __init__(self, program, reports):
        self.program = program
        self.process = None
        self._reports = reports
        self._asked = 0  # steps are numbered from 0
        self._abandoned = 0  # steps below this number were asked of a process that has been killed

    def start(self):
        program = self.program
        command = [sys.executable, "-m", __spec__.name, type(program).__name__, program.directory, program.seed]
        with open(self._reports, "ab") as reports:
            self.process = subprocess.Popen(command, cwd=_REPOSITORY, stdin=subprocess.PIPE, stdout=reports)
        self._abandoned = self._asked

    def ask(self, steps):
        """Returns the numbers of those steps, and does not wait for them."""
        numbers = range(self._asked, self._asked + steps)
        self._asked += steps
        os.write(self.process.stdin.fileno(), "".join(f"{number}\n" for number in numbers).encode())
        return numbers

    def outcomes(self):
        """OK or the name of an error, by the number of the step."""
        lines = self._reports.read_text().split("\n")[:-1]
        return {int(number): outcome for number, outcome in map(str.split, lines)}

    def is_idle(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the program in {self.program.directory} ended with {self.process.returncode}")
        return self._asked == self._abandoned or self._asked - 1 in self.outcomes()

    def end(self):
        self.process.kill()
        self.process.stdin.close()
        self.process.wait(60)

    def objections(self):
        """Errors that a full disk does not excuse, and whatever was synced and does not read back."""
        outcomes = self.outcomes()
        found = [f"got {error}" for error in sorted({*outcomes.values()} - {OK, *self.program.mild_errors})]
        try:
            found += self.program.losses([number for number, outcome in outcomes.items() if outcome == OK])
        except OSError as error:
            found.append(f"cannot read back: {error}")
        return [f"{type(self.program).__name__}: {objection}" for objection in found]


@contextlib.contextmanager
def running(kind, parent, reports_dir, seed="0"):
    """Yields the runner of a new program, which has a directory of its own in `parent`."""
    program = kind(parent / kind.__name__, seed)
    program.directory.mkdir()
    program.prepare()
    run("sync", "--file-system", parent)
    runner = Runner(program, reports_dir / f"outcomes-{os.urandom(8).hex()}")
    runner.start()
    try:
        yield runner
    finally:
        runner.end()


def read_from_disk(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


def _write(path, data, mode):
    with open(path, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file)


def _take_steps(kind, directory, seed):
    program, pauses = globals()[kind](Path(directory), seed), random.Random(f"{seed} {kind}")
    for number in map(int, sys.stdin):
        time.sleep(pauses.uniform(0, 0.02))
        try:
            program.step(number)
            outcome = OK
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        os.write(sys.stdout.fileno(), f"{number} {outcome}\n".encode())


if __name__ == "__main__":
    _take_steps(*sys.argv[1:])
