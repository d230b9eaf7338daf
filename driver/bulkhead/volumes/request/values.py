"""Sizes as people type them: the value, or a refusal that gives the spelling that would work."""

import json
import re
from fractions import Fraction

from bulkhead.errors import InvalidRequest
from bulkhead.quantity import MAX_BYTES, exact_quantity, round_up, typed_bytes

SIZE_IN_BYTES = "csi.storage.k8s.io/size"
SIZE = "size"

_DIGITS = re.compile(r"[0-9]{1,32}")
_GROUPED = re.compile(r"[0-9]{1,3}(?:[,_ '][0-9]{3})+")
_NUMBER_AND_UNIT = re.compile(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgtpe])(i?))?(b|bytes?)?", re.IGNORECASE | re.ASCII)


def quote(value: str) -> str:
    """`value` on one line and short enough for an event."""
    return json.dumps(value if len(value) <= 40 else value[:37] + "...")


def refusal(key: str, value: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"{key}: {quote(value)} {problem}")


def parse_decimal_bytes(key: str, value: str) -> int:
    if _DIGITS.fullmatch(value):
        return _fitting(key, value, int(value))
    meant = typed_bytes(value) or next(filter(None, map(typed_bytes, _respellings(value))), None)
    if meant is None or meant > MAX_BYTES:
        fix = f'write at most 19 ASCII digits, such as "1073741824", or use the key {SIZE} for a quantity such as 1Gi'
    elif re.search(r"[0-9][eE][+-]?[0-9]", value):
        fix = f'write "{meant}" (Helm prints an unquoted number this way, so quote it in your values)'
    else:
        fix = f'write "{meant}", or use the key {SIZE} for a quantity such as 1Gi'
    raise refusal(key, value, f"is not a plain decimal number of bytes; {fix}")


def parse_quantity(key: str, value: str) -> int:
    size = typed_bytes(value)
    if size is not None:
        return _fitting(key, value, size)
    options = [option for option in _respellings(value) if typed_bytes(option)]
    fix = f"write {' or '.join(options)}" if options else "write one such as 64Mi, 1.5Gi or 500M"
    if exact_quantity(value) is not None:
        raise refusal(key, value, f"counts fractions of a byte; {fix}")
    raise refusal(key, value, f"is not a Kubernetes quantity of bytes; {fix}")


def parse_share(value: str) -> Fraction | None:
    """A share from `0%` to `100%`, or None."""
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?%", value) or Fraction(value[:-1]) > 100:
        return None
    return Fraction(value[:-1]) / 100


def _fitting(key: str, value: str, size: int) -> int:
    if round_up(size) > MAX_BYTES:
        raise refusal(key, value, "does not fit 64 bits; write the size that the pod needs")
    return size


def _respellings(value: str) -> list[str]:
    """The quantities that a malformed value may have meant."""
    value = _GROUPED.sub(lambda grouped: re.sub(r"[^0-9]", "", grouped[0]), value, count=1).replace(",", ".")
    match = _NUMBER_AND_UNIT.fullmatch(value)
    if match is None:
        return []
    number, prefix, binary, in_bytes = match.groups()
    if prefix is None:
        return [number]
    binary_spelling = f"{number}{prefix.upper()}i"
    if binary or not in_bytes:
        return [binary_spelling]
    return [number + ("k" if prefix in "kK" else prefix.upper()), binary_spelling]
