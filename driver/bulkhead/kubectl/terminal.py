"""All that the plugin prints. Text is cut down to printable ASCII here, so none of it can act on the terminal."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

import msgspec
from prettytable import PrettyTable
from tqdm import tqdm

from bulkhead.quantity import format_bytes, quantity_bytes

T = TypeVar("T")

WIDTH = 100

_GAP = 2
_UNPRINTABLE = re.compile(r"[^ -~]")


class Colour(Enum):
    RED = 31
    GREEN = 32
    YELLOW = 33


Cell = str | tuple[str, Colour | None]


@dataclass(frozen=True, slots=True)
class Column:
    heading: str
    figures: bool = False  # aligned to the right
    name: bool = False  # may be shortened for the table to fit


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def figure(size: int | None) -> str:
    """At most six characters, such as `1.5Gi` or `123Mi`."""
    if size is None:
        return "-"
    return re.sub(r"[0-9.]+", lambda it: f"{float(it[0]):.{3 if float(it[0]) < 999 else 4}g}", format_bytes(size))


def exact_figure(size: int) -> str:
    """For a command, where a rounded size would be another."""
    short = format_bytes(size)
    return short if quantity_bytes(short) == size else str(size)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int = 5) -> str:
    listed = sorted(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[Cell]], *, wide: bool) -> None:
    """Unless it is `wide`, names lose their middles until the table fits."""
    cells = [
        [(printable(it), None) if isinstance(it, str) else (printable(it[0]), it[1]) for it in row] for row in rows
    ]
    widths = [max(len(column.heading), *(len(row[at][0]) for row in cells)) for at, column in enumerate(columns)]
    if not wide:
        widths = _fitted(columns, widths)
    table = PrettyTable([column.heading for column in columns], border=False)
    table.left_padding_width, table.right_padding_width = 0, _GAP
    for column in columns:
        table.align[column.heading] = "r" if column.figures else "l"
    coloured = _has_colour()
    for row in cells:
        fitted = ((_shortened(text, width), colour) for (text, colour), width in zip(row, widths, strict=True))
        table.add_row([_painted(text, colour if coloured else None) for text, colour in fitted])
    print("\n".join(line.rstrip() for line in table.get_string().splitlines()))


def print_json(value: object) -> None:
    # json escapes all but printable ASCII, and msgspec indents many times as fast.
    print(msgspec.json.format(json.dumps(value, default=msgspec.to_builtins), indent=2))


def start_frame() -> None:
    """For output that is repeated: a terminal is wiped, and anything else gets an empty line."""
    print("\x1b[H\x1b[2J" if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" else "\n", end="")


def say(text: str = "", lead: str = "", colour: Colour | None = None) -> None:
    """A paragraph that hangs from `lead`, whose first word is coloured."""
    word, space, rest = printable(lead).partition(" ")
    print(_painted(word, colour if _has_colour() else None) + space + rest + _wrapped(text, len(lead)))


def say_command(command: str, indent: int = 2) -> None:
    """On one line whatever its length, so that it can be copied."""
    print(" " * indent + printable(command))


def note(text: str, lead: str = "") -> None:
    """To standard error, so that a pipe gets the results alone. Not wrapped, as it may hold a command to copy."""
    sys.stdout.flush()
    print(lead + printable(text), file=sys.stderr)


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterable[T]:
    """Shown only where standard error is a terminal, and wiped at the end."""
    count = "{n_fmt}/{total_fmt} {unit} [{bar:20}]" if total else "{n_fmt} {unit}"
    return tqdm(items, title, total, leave=False, disable=None, ascii=".#", unit=unit, bar_format="{desc}: " + count)


def _width() -> int:
    return max(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _painted(text: str, colour: Colour | None) -> str:
    return f"\x1b[{colour.value}m{text}\x1b[0m" if colour else text


def _wrapped(text: str, indent: int) -> str:
    lines = textwrap.wrap(printable(" ".join(text.split())), WIDTH - indent, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines)


def _fitted(columns: Sequence[Column], widths: Sequence[int]) -> list[int]:
    """The widest names give way first."""
    room = _width() - _GAP * (len(columns) - 1)
    for longest in range(min(max(widths), room), 0, -1):
        fitted = [
            min(width, max(longest, len(column.heading))) if column.name else width
            for column, width in zip(columns, widths, strict=True)
        ]
        if sum(fitted) <= room:
            break
    return fitted


def _shortened(text: str, width: int) -> str:
    """The names of a workload's pods differ only at their ends."""
    if len(text) <= width:
        return text
    end = (width - 2) // 2
    return f"{text[: width - 2 - end]}..{text[len(text) - end :]}"
