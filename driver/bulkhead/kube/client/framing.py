"""Cuts a stream of JSON into whole documents, so that only one pod is in memory at a time. Decodes nothing.

The API server ignores `limit` when it lists from its cache, and kubelet has no paging. A streaming parser such as
ijson does not help: it reads a long string again for each chunk, keeps the path of every level of nesting, and fails
the whole list for one bad byte, all of which a pod's author controls.
"""

import io
import re
from collections.abc import Iterable, Iterator

# The group is a bracket, the quote of a string that goes on in the next chunk, or nothing at the chunk's end.
# Before 3.11.5, Python does not step back when the last branch of a possessive group fails half way. So the last is one
# that fails at once.
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"[^"]*+"|(?!))*+(.?)')


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Only a line feed ends a line. httpx also splits at U+0085, which any pod's annotation may hold."""
    unfinished = io.BytesIO()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            unfinished.write(end)
            if unfinished.tell():
                yield unfinished.getvalue()
                unfinished = io.BytesIO()
        unfinished.write(rest)


def split_items(chunks: Iterable[bytes], key: str, envelope: bytearray) -> Iterator[bytearray]:
    """Each object in the document's array `key`. The rest of the document, with that array empty, goes to `envelope`.

    Decode the envelope afterwards: if the document was cut short, so is it.
    """
    array_opens = re.compile(rb'"%s"\s*:\s*\[\Z' % re.escape(key.encode()))
    depth, in_array, item = 0, False, bytearray()
    for text, step in _up_to_each_bracket(chunks):
        depth += step
        if not in_array:
            envelope += text
            in_array = (depth, step) == (2, 1) and array_opens.search(envelope) is not None
        elif depth == 1:
            envelope += text[-1:]
            in_array = False
        elif (depth, step) == (3, 1):
            item += text[-1:]
        elif depth > 2:
            item += text
        elif step:
            item += text
            yield item
            item = bytearray()


def _up_to_each_bracket(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """The stream in pieces, each with 1 if it ends in an opening bracket, -1 for a closing one, and otherwise 0."""
    carried = b""  # stands for the start of a string that is still open
    for chunk in chunks:
        # With the escapes blanked out, every quote starts or ends a string.
        masked = (carried + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        start, shift, carried = 0, len(carried), b""
        for match in _UP_TO_BRACKET.finditer(masked):
            if match[1] in (b'"', b""):
                if match[1]:
                    carried = b'"\\' if masked.endswith(b"\\") else b'"'
                break
            end = match.end() - shift
            yield chunk[start:end], 1 if match[1] in b"[{" else -1
            start = end
        yield chunk[start:], 0
