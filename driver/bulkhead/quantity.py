"""Kubernetes quantities, read exactly and written readably."""

import math
import re
from fractions import Fraction

from bulkhead.model import BLOCK

MAX_BYTES = 2**63 - 1

# What surrounds a value and is ignored. Only ASCII, so that the admission policy can do exactly the same.
SPACE = " \t\n\r\v\f"

_BINARY = {prefix + "i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", start=1)}
_FRACTIONAL = {"m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, 10**9)}
_UNITS: dict[str, int | Fraction] = {"": 1, **_BINARY, **_DECIMAL, **_FRACTIONAL}

# The bounds on digits and exponent keep hostile input from costing any time.
_QUANTITY = re.compile(
    r"\+?(?P<number>[0-9]{1,32}(?:\.[0-9]{0,32})?|\.[0-9]{1,32})"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<unit>[KMGTPE]i|[kMGTPEmun]|))"
)


def exact_quantity(text: str) -> Fraction | None:
    """The value of a non-negative quantity, or None if `text` is not one."""
    match = _QUANTITY.fullmatch(text)
    if match is None:
        return None
    scale = Fraction(10) ** int(match["exponent"]) if match["exponent"] else _UNITS[match["unit"]]
    return Fraction(match["number"]) * scale


def quantity_bytes(text: str) -> int | None:
    """The same in whole bytes, rounded up as Kubernetes does."""
    value = exact_quantity(text)
    return None if value is None else math.ceil(value)


def typed_bytes(text: str) -> int | None:
    """The same for what a person typed. The API server spells 1.2Gi as 1288490188800m, but 500m is a slip for 500Mi."""
    size = quantity_bytes(text)
    return None if text.endswith(("m", "u", "n")) and (size or 0) < BLOCK else size


def round_up(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def round_down(size: int) -> int:
    return size // BLOCK * BLOCK


def format_bytes(count: int) -> str:
    """A short figure for people, such as `64Mi` or `1.5Gi`."""
    for unit, scale in reversed(_BINARY.items()):
        if abs(count) >= scale:
            return f"{count / scale:.2f}".rstrip("0").rstrip(".") + unit
    return str(count)
