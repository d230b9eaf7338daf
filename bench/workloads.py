"""What is done inside a volume, or inside the plain directory that it is compared with."""

import json
import os
import subprocess

from bench.rounds import elapsed_ms
from bulkhead.model import BLOCK, MIB

FILES_PER_DIRECTORY = 100
# No fallocate: a program that writes scratch files seldom calls it, and fio would.
FIO = [
    "fio",
    "--name=io",
    "--output-format=json",
    "--ioengine=psync",
    "--direct=0",
    "--fallocate=none",
    "--disk_util=0",
]


def _fio(path, *options):
    command = [*FIO, f"--filename={path.name}", *options]
    done = subprocess.run(command, cwd=path.parent, check=True, stdout=subprocess.PIPE, timeout=300)
    (job,) = json.loads(done.stdout)["jobs"]
    return job


def sequential_write(path, size):
    """MiB a second, up to the end of the closing fsync."""
    return _fio(path, "--rw=write", "--bs=1M", f"--size={size}", "--end_fsync=1")["write"]["bw_bytes"] / MIB


def sequential_read(path, size):
    """MiB a second. The caller drops the file from the page cache first."""
    return _fio(path, "--rw=read", "--bs=1M", f"--size={size}", "--readonly")["read"]["bw_bytes"] / MIB


def small_files(root, count):
    """Files of 4 KiB made and removed a second. As in a build, nothing is synced."""
    directories = [f"{root}/{number}" for number in range(count // FILES_PER_DIRECTORY)]
    files = [f"{directory}/{number}" for directory in directories for number in range(FILES_PER_DIRECTORY)]
    content = os.urandom(BLOCK)

    def churn():
        for directory in directories:
            os.mkdir(directory)
        for file in files:
            descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            os.write(descriptor, content)
            os.close(descriptor)
        for file in files:
            os.unlink(file)
        for directory in directories:
            os.rmdir(directory)

    return len(files) / elapsed_ms(churn) * 1000


def write_unsynced(path, size):
    content = os.urandom(MIB)
    with path.open("wb") as file:
        for _ in range(size // MIB):
            file.write(content)


def drop_from_cache(path):
    """Of this file alone: the rest of the machine keeps its cache."""
    with path.open("rb") as file:
        os.fdatasync(file)  # the advice leaves dirty pages where they are
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def settle(directory):
    """Write out what its file system still owes, so that the next trial does not pay for the last."""
    subprocess.run(["sync", "--file-system", directory], check=True, timeout=300)
