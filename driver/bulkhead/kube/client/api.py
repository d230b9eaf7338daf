"""JSON over HTTP in Kubernetes's manner. Every call has a timeout, and every failure is an `ApiFailure`."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2 as httpx
import msgspec

from bulkhead.kube.client.framing import split_items, split_lines
from bulkhead.kube.decoding import ApiFailure, decode

TIMEOUT = 10.0

_SMALL_ANSWER = 256 * 1024

T = TypeVar("T")


class _Cause(msgspec.Struct):
    message: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


class Change(msgspec.Struct):
    """One line of a watch."""

    type: str
    object: msgspec.Raw


class Api:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        # A thread and not a lock: malloc keeps what a thread has freed for that thread.
        self._large_reader = ThreadPoolExecutor(1, thread_name_prefix="read")

    def get(
        self,
        path: str,
        shape: type[T],
        params: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        certificate_name: str | None = None,
    ) -> T:
        with self._call("GET", path, certificate_name, params=params, timeout=timeout) as chunks:
            return self._decode_whole(chunks, shape, timeout)

    def get_list(
        self,
        path: str,
        shape: type[T],
        params: Mapping[str, str],
        key: str,
        take: Callable[[bytearray], None],
        certificate_name: str | None = None,
    ) -> T:
        """Pass each object of the array `key` to `take` as it arrives, and return the rest of the answer."""
        envelope = bytearray()
        with self._call("GET", path, certificate_name, params=params, timeout=TIMEOUT) as chunks:
            for item in split_items(chunks, key, envelope):
                take(item)
        return decode(envelope, shape)

    def create(self, path: str, body: Mapping[str, object], timeout: float = TIMEOUT) -> None:
        with self._call("POST", path, json=body, timeout=timeout) as chunks:
            _beginning(chunks)  # a connection is used again only if its answer was read

    def delete(self, path: str, uid: str) -> None:
        """Delete an object, unless another object has taken its name."""
        with self._call("DELETE", path, json={"preconditions": {"uid": uid}}, timeout=TIMEOUT) as chunks:
            _beginning(chunks)

    def review(self, path: str, body: Mapping[str, object], shape: type[T]) -> T:
        """Post a question, such as an access review, and return the answer."""
        with self._call("POST", path, json=body, timeout=TIMEOUT) as chunks:
            return self._decode_whole(chunks, shape, TIMEOUT)

    def merge(self, path: str, patch: Mapping[str, object], shape: type[T]) -> T:
        headers = {"Content-Type": "application/merge-patch+json"}
        with self._call("PATCH", path, json=patch, headers=headers, timeout=TIMEOUT) as chunks:
            return self._decode_whole(chunks, shape, TIMEOUT)

    def watch(self, path: str, params: Mapping[str, str], silence: float) -> Iterator[Change]:
        """The changes, until the server ends the watch. Fails if nothing arrives for `silence` seconds."""
        with self._call("GET", path, params=params, timeout=httpx.Timeout(TIMEOUT, read=silence)) as chunks:
            for line in split_lines(chunks):
                if (change := decode(line, Change)).type == "ERROR":
                    raise refusal(change.object)
                yield change

    @contextmanager
    def _call(
        self, method: str, path: str, certificate_name: str | None = None, **options: Any
    ) -> Iterator[Iterator[bytes]]:
        extensions = {"sni_hostname": certificate_name} if certificate_name else None
        with _as_api_failure(), self._client.stream(method, path, extensions=extensions, **options) as response:
            if not response.is_success:
                # An admission webhook words the refusal, and may quote the whole pod.
                raise refusal(_beginning(response.iter_bytes()), response.status_code)
            yield response.iter_bytes()

    def _decode_whole(self, chunks: Iterator[bytes], shape: type[T], timeout: float) -> T:
        """Large answers take turns: the publishes of one large pod's volumes all ask for that pod at once."""
        if len(beginning := _beginning(chunks)) < _SMALL_ANSWER:
            return decode(beginning, shape)

        def read_the_rest() -> T:
            body = bytearray(beginning)
            for chunk in chunks:
                body += chunk
            return decode(body, shape)

        reading = self._large_reader.submit(read_the_rest)
        if wait([reading], timeout).not_done and reading.cancel():
            raise ApiFailure("timed out behind other large answers")
        return reading.result()


def path_of(*segments: str) -> str:
    return "/api/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def refusal(body: bytes | msgspec.Raw, code: int = 0) -> ApiFailure:
    """The failure that a Status object, or a plain error page, describes."""
    try:
        status = decode(body, _Status)
    except ApiFailure:
        status = _Status(message=bytes(body)[:300].decode(errors="replace"))
    causes = [cause.message for cause in status.details.causes] if status.details else []
    message = " ".join(" ".join([status.message, *causes]).split())[:400]
    return ApiFailure(f"{message} (HTTP {code or status.code})".lstrip(), code or status.code)


def _beginning(chunks: Iterator[bytes]) -> bytes:
    """All of a small answer. Of a larger one, at least `_SMALL_ANSWER` bytes."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) >= _SMALL_ANSWER:
            break
    return bytes(body)


@contextmanager
def _as_api_failure() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise ApiFailure(str(error) or type(error).__name__) from error
