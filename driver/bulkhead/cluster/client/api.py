"""JSON over HTTP in Kubernetes's manner. Every call has a timeout, and every failure is an `ApiFailure`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2 as httpx
import msgspec
from lightkube import ConfigError

from bulkhead.errors import Unavailable

TIMEOUT = 10.0

_DEEPEST_FIELD_READ = 32
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<opens>[\[{])|(?P<closes>[\]}])')

T = TypeVar("T")


class ApiFailure(Unavailable):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if no answer came


class _Cause(msgspec.Struct):
    message: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


class Api:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def get(
        self,
        path: str,
        shape: type[T],
        params: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        certificate_name: str | None = None,
    ) -> T:
        extensions = {"sni_hostname": certificate_name} if certificate_name else None
        return decode(self._call("GET", path, params=params, timeout=timeout, extensions=extensions), shape)

    def create(self, path: str, body: Mapping[str, object], timeout: float = TIMEOUT) -> None:
        self._call("POST", path, json=body, timeout=timeout)

    def merge(self, path: str, patch: Mapping[str, object], shape: type[T]) -> T:
        headers = {"Content-Type": "application/merge-patch+json"}
        return decode(self._call("PATCH", path, json=patch, headers=headers, timeout=TIMEOUT), shape)

    def lines(self, path: str, params: Mapping[str, str], silence: float) -> Iterator[bytes]:
        """The lines of a watch, until the server ends it. Fails if nothing arrives for `silence` seconds."""
        timeout = httpx.Timeout(TIMEOUT, read=silence)
        with _as_api_failure(), self._client.stream("GET", path, params=params, timeout=timeout) as response:
            _check(response)
            # Not iter_lines: it also splits at U+0085, which any pod's annotation may hold.
            unfinished = b""
            for chunk in response.iter_bytes():
                *finished, unfinished = (unfinished + chunk).split(b"\n")
                yield from filter(None, finished)

    def _call(self, method: str, path: str, **options: Any) -> bytes:
        with _as_api_failure():
            response = self._client.request(method, path, **options)
            _check(response)
            return response.content


def path_of(*segments: str) -> str:
    return "/api/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def decode(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Only the fields that `shape` names are built; the rest is skipped."""
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except RecursionError:
            return msgspec.json.decode(_without_deep_values(bytes(data)), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiFailure(f"unreadable answer: {error}") from error


def refusal(body: bytes | msgspec.Raw, code: int = 0) -> ApiFailure:
    """The failure that a Status object, or a plain error page, describes."""
    try:
        status = decode(body, _Status)
    except ApiFailure:
        status = _Status(message=bytes(body)[:300].decode(errors="replace"))
    causes = [cause.message for cause in status.details.causes] if status.details else []
    message = " ".join(" ".join([status.message, *causes]).split())[:400]
    return ApiFailure(f"{message} (HTTP {code or status.code})".lstrip(), code or status.code)


def _check(response: httpx.Response) -> None:
    if not response.is_success:
        raise refusal(response.read(), response.status_code)


@contextmanager
def _as_api_failure() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ConfigError) as error:
        raise ApiFailure(str(error) or type(error).__name__) from error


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
