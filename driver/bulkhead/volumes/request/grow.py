"""The annotation that grows a pod's volumes, such as `scratch=2Gi,cache=4Gi`."""

from bulkhead.errors import InvalidRequest
from bulkhead.quantity import SPACE, round_up
from bulkhead.volumes.request.values import parse_quantity, quote

LONGEST_ANNOTATION = 4096
MOST_ENTRIES = 64


def parse_grow(text: str) -> dict[str, tuple[str, int]]:
    """The size of each volume, as typed and in bytes."""
    if len(text) > LONGEST_ANNOTATION:
        raise InvalidRequest(f"it is too long; write at most {LONGEST_ANNOTATION} characters")
    entries = [entry for entry in text.split(",") if entry.strip(SPACE)]
    if len(entries) > MOST_ENTRIES:
        raise InvalidRequest(f"{len(entries)} volumes are too many; name at most {MOST_ENTRIES}")
    sizes = {}
    for entry in entries:
        parts = [part.strip(SPACE) for part in entry.split("=")]
        if len(parts) != 2 or not all(parts):
            raise InvalidRequest(f"{quote(entry)} is not VOLUME=SIZE; write such as scratch=2Gi,cache=4Gi")
        name, size = parts
        if name in sizes:
            raise InvalidRequest(f"{quote(name)} is named twice; keep one")
        sizes[name] = size, round_up(parse_quantity(f"volume {quote(name)}", size))
    return sizes
