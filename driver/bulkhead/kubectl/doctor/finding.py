"""What a check reports."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    OFF = "off"
    NOTE = "note"
    SKIP = "skip"  # it could not be checked
    WARN = "warn"
    FAIL = "FAIL"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    text: str
    command: str | None = None  # to run next


Findings = Iterator[Finding]
