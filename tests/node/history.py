"""Random histories of file operations in one directory, and the states that a crash may leave of each.

What a crash may leave:

- The directory has the names that it had at some moment since its last fsync.
- A file has a length between the least and the greatest that it had since its last fsync.
- Each cell of a file holds what it held at some moment since then. It may also hold zeros if the file was lengthened
  over it, or was cut within its block.

Every cell that is written names its file, its place and its write, so another file's bytes are never allowed.
"""

import os
import random
from itertools import pairwise

from bulkhead.linux.files import opened
from tests.node.workload import write_back

CELL = 1024
NAMES = "abcde"

_CELLS_A_BLOCK = 4
_LONGEST_FILE = 512  # cells
_ZEROS = bytes(CELL)


class File:
    def __init__(self, label):
        self.label = label
        self.states = [[]]  # its cells after each change since its last fsync

    @property
    def cells(self):
        return self.states[-1]

    def objection_to(self, content):
        """Why a crash cannot have left it so, or None."""
        lengths = [len(state) for state in self.states]
        if not min(lengths) * CELL <= len(content) <= max(lengths) * CELL:
            return f"{self.label} has {len(content)} bytes, and had {lengths} cells"
        for index in range(-(-len(content) // CELL)):
            found = content[index * CELL :][:CELL]
            allowed = [state[index] for state in self.states if index < len(state)]
            if any(_may_zero(before, after, index) for before, after in pairwise(lengths)):
                allowed.append(_ZEROS)
            if not any(each.startswith(found) for each in allowed):
                return f"cell {index} of {self.label} holds {found[:32]!r}, not {[each[:32] for each in allowed]}"
        return None


def _may_zero(before, after, index):
    return before <= index < after or after <= index < min(before, -(-after // _CELLS_A_BLOCK) * _CELLS_A_BLOCK)


class History:
    def __init__(self, directory, seed):
        self.directory = directory
        self.steps = []
        self._seed = seed
        self._random = random.Random(seed)
        self._listings = [{}]  # the file of each name, after each change since the directory's last fsync

    def play(self):
        """Make the directory with some synced files, and go on from there to a random point."""
        self.directory.mkdir()
        _fsync(self.directory.parent)
        for name in NAMES[:3]:
            self._append(name)
            self._fsync(name)
        self._fsync_directory(None)
        operations = [self._append, self._overwrite, self._truncate, self._unlink, self._rename, self._replace]
        operations += [self._fsync, self._fsync_directory, self._write_back, self._write_back]
        for _ in range(self._random.randint(1, 30)):
            name = self._random.choice(NAMES)
            (self._random.choice(operations) if name in self._listings[-1] else self._append)(name)
        if self._random.random() < 0.5:  # the kernel's own write-back comes just before the crash
            for name in self._listings[-1]:
                self._write_back(name)
        return self

    def objection(self):
        """Why a crash cannot have left the directory as it is now, or None."""
        if not self.directory.is_dir():
            return f"{self._seed}: its directory is gone"
        found = {path.name: path.read_bytes() for path in self.directory.iterdir()}
        objections = [
            next(filter(None, (listing[name].objection_to(found[name]) for name in found)), None)
            for listing in self._listings
            if listing.keys() == found.keys()
        ]
        if None in objections:
            return None
        causes = " or ".join(objections) or f"it never had the names {sorted(found)}"
        return f"{self._seed}: {causes}, after {'; '.join(self.steps)}"

    def _append(self, name):
        if name not in self._listings[-1]:
            self._listings.append(self._listings[-1] | {name: File(f"{self._seed}/{len(self.steps)}")})
        self._write(name, len(self._listings[-1][name].cells))

    def _overwrite(self, name):
        self._write(name, self._random.randint(0, len(self._listings[-1][name].cells)))

    def _write(self, name, start):
        file, count = self._listings[-1][name], self._random.choice([1, 3, 16, 70, 256])
        places = range(start, min(start + count, _LONGEST_FILE))
        cells = [f"{file.label}@{place}#{len(self.steps)} ".encode().ljust(CELL, b".") for place in places]
        with opened(self.directory / name, os.O_WRONLY | os.O_CREAT) as fd:
            assert os.pwrite(fd, b"".join(cells), start * CELL) == len(cells) * CELL
        file.states.append(file.cells[:start] + cells + file.cells[start + len(cells) :])
        self.steps.append(f"write {name} {start}+{len(cells)}")

    def _truncate(self, name):
        file = self._listings[-1][name]
        length = self._random.choice([0, self._random.randint(0, min(len(file.cells) + 8, _LONGEST_FILE))])
        os.truncate(self.directory / name, length * CELL)
        file.states.append((file.cells + [_ZEROS] * length)[:length])
        self.steps.append(f"truncate {name} {length}")

    def _unlink(self, name):
        (self.directory / name).unlink()
        self._listings.append({other: file for other, file in self._listings[-1].items() if other != name})
        self.steps.append(f"unlink {name}")

    def _rename(self, name, to=None):
        to, listing = to or self._random.choice(NAMES.replace(name, "")), self._listings[-1].copy()
        (self.directory / name).rename(self.directory / to)
        listing[to] = listing.pop(name)
        self._listings.append(listing)
        self.steps.append(f"rename {name} {to}")

    def _replace(self, name):
        """The careful way."""
        self._append("new")
        self._fsync("new")
        self._rename("new", name)

    def _fsync(self, name):
        _fsync(self.directory / name)
        del self._listings[-1][name].states[:-1]
        self.steps.append(f"fsync {name}")

    def _fsync_directory(self, _):
        _fsync(self.directory)
        del self._listings[:-1]
        self.steps.append("fsync .")

    def _write_back(self, name):
        write_back(self.directory / name)
        self.steps.append(f"write back {name}")


def _fsync(path):
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)
