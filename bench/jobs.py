"""The everyday jobs of a scratch directory. Each returns a rate."""

import os
import re
import shutil
import sqlite3
import subprocess
import sysconfig
import tarfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.rounds import elapsed_ms
from bulkhead.linux.files import opened
from bulkhead.model import BLOCK

C_FILES = 16
NOBODY = 65534  # PostgreSQL refuses to run as root


@dataclass(frozen=True)
class Tree:
    archive: Path
    files: int


def has(programs):
    return all(map(shutil.which, programs))


def pack_source_tree(directory):
    """The sources of Python's standard library, which every machine that runs this has."""
    root = Path(sysconfig.get_path("stdlib"))
    sources = sorted(
        path for path in root.rglob("*.py") if not any("-packages" in part for part in path.parts[len(root.parts) :])
    )
    with tarfile.open(directory / "tree.tar", "w") as archive:
        for path in sources:
            archive.add(path, path.relative_to(root))
    return Tree(directory / "tree.tar", len(sources))


def unpack(tree, directory):
    """Files a second: without the closing sync, and with it."""
    seconds = _seconds(f"tar -xf {tree.archive}", directory)
    return tree.files / seconds, tree.files / (seconds + _seconds("sync --file-system .", directory))


def git_commit(tree, directory):
    script = "git init -q && git add -A && git -c user.name=bench -c user.email= -c gc.auto=0 commit -qm tree"
    return tree.files / _seconds(script, directory)


def c_build(directory):
    for number in range(C_FILES):
        functions = (
            f'int f{number}_{each}(char *s) {{ return sprintf(s, "%d", atoi(s) + {each}); }}' for each in range(20)
        )
        (directory / f"{number}.c").write_text("\n".join(["#include <stdio.h>", "#include <stdlib.h>", *functions, ""]))
    objects = " ".join(f"{number}.o" for number in range(C_FILES))
    (directory / "Makefile").write_text(f"CFLAGS = -O1 -g -fPIC\nall.so: {objects}\n\tcc -shared -o $@ $^\n")
    return C_FILES / _seconds("TMPDIR=. make -s -j2", directory)


def sqlite_commits(directory, seconds):
    """With SQLite's defaults: a rollback journal, and full syncs."""
    with closing(sqlite3.connect(directory / "data.db", isolation_level=None)) as database:
        database.execute("create table lines (text)")
        return _rate(lambda: database.execute("insert into lines values (?)", ["x" * 200]), seconds)


def synced_appends(directory, seconds):
    content = os.urandom(BLOCK)
    with opened(directory / "log", os.O_WRONLY | os.O_CREAT) as file:
        return _rate(lambda: (os.write(file, content), os.fsync(file)), seconds)


def pgbench(directory):
    """Its default script, from two clients, over a socket in the directory."""
    (home := directory / "postgres").mkdir()
    os.chown(home, NOBODY, NOBODY)
    # A user other than root cannot reach the directory by its own path.
    script = f"""
        mount -t tmpfs tmpfs /run; mkdir /run/here; mount --no-canonicalize --bind . /run/here; cd /run/here
        export PGDATA=/run/here/data PGHOST=/run/here PGUSER=bench PGDATABASE=postgres HOME=/run/here
        exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups sh -ec '
            initdb --no-sync --username=bench; pg_ctl --log=log --options="-h \\"\\" -k /run/here" start
            pgbench --initialize --scale=2; sync --file-system .; pgbench --client=2 --time=3'
    """
    # The server ends with the first process of its namespace.
    command = ["unshare", "--mount", "--pid", "--ipc", "--fork", "--kill-child", "sh", "-ec", script]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return float(re.search(r"tps = ([0-9.]+)", done.stdout)[1])


def _seconds(script, directory):
    """With a timeout of its own, `subprocess` would notice the end up to 50 ms late."""
    return elapsed_ms(lambda: subprocess.run(["timeout", "300", "sh", "-c", script], cwd=directory, check=True)) / 1000


def _rate(step, seconds):
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        count += 1
    return count / (time.perf_counter() - start)
