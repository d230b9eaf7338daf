"""Decoding the API's answers, and the error of every call to it."""

import re
from typing import TypeVar

import msgspec

from bulkhead.errors import Unavailable

_DEEPEST_FIELD_READ = 32
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<opens>[\[{])|(?P<closes>[\]}])')

T = TypeVar("T")


class ApiFailure(Unavailable):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if no answer came


def decode(data: bytes | bytearray | msgspec.Raw, shape: type[T]) -> T:
    """Only the fields that `shape` names are built; the rest is skipped."""
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except RecursionError:
            return msgspec.json.decode(_without_deep_values(bytes(data)), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiFailure(f"unreadable answer: {error}") from error


def _without_deep_values(data: bytes) -> bytes:
    """A pod's author can nest `managedFields` deeper than the decoder can even skip. Put null in their place."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token["opens"]:
            depth += 1
            if depth == _DEEPEST_FIELD_READ:
                kept.append(data[start : token.start()] + b"null")
        elif token["closes"]:
            if depth == _DEEPEST_FIELD_READ:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
