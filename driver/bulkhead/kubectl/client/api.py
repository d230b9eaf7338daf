"""Calls to the API server. Each knows the right that it needs, so that a refusal can name it."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote

import httpx2 as httpx
from msgspec import Struct, field

from bulkhead import __version__
from bulkhead.kube.decoding import ApiFailure, decode

T = TypeVar("T")

_PAGE = 500
_LONGEST_MESSAGE = 500
_PATIENCE = 300.0  # the first call waits for the user to log in; kubectl gives up on a dead server much sooner


@dataclass(frozen=True, slots=True)
class Resource:
    plural: str  # with any subresource, as a role spells it: pods/proxy
    namespace: str | None = None
    name: str = ""
    api: str = "v1"  # as in apiVersion

    @property
    def group(self) -> str:
        return self.api.rpartition("/")[0]

    @property
    def path(self) -> str:
        plural, _, subresource = self.plural.partition("/")
        scope = ("namespaces", self.namespace) if self.namespace else ()
        segments = (quote(each, safe=":") for each in (*scope, plural, self.name, subresource) if each)
        return f"/{'apis' if self.group else 'api'}/{self.api}/{'/'.join(segments)}"


class Forbidden(ApiFailure):
    def __init__(self, verb: str, resource: Resource) -> None:
        group = f" (API group {resource.group})" if resource.group else ""
        scope = f"in namespace {resource.namespace}" if resource.namespace else "across the cluster"
        self.right = f"{verb} {resource.plural}{group} {scope}"
        super().__init__(f"you lack the right to {self.right}; ask an admin for it", 403)


class _ListMeta(Struct):
    next_page: str = field(name="continue", default="")


class _Page(Struct, Generic[T]):
    metadata: _ListMeta = field(default_factory=_ListMeta)
    items: list[T] | None = None


class _Status(Struct):
    message: str


class Api:
    """Any thread can use it. Every failure is an `ApiFailure`."""

    def __init__(self, socket: Path) -> None:
        # A connection to the proxy costs less than httpx's search of many idle ones.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.Client(
            base_url="http://localhost",
            transport=httpx.HTTPTransport(uds=str(socket), limits=limits, verify=False),  # there is no TLS to set up
            headers={"User-Agent": f"kubectl-bulkhead/{__version__}", "Accept": "application/json, */*"},
            trust_env=False,
        )

    def log_in(self) -> None:
        """Call this first, so that a credential plugin runs once and has the terminal to itself."""
        try:
            self._call("get", Resource("api"), "GET", "/api")
        except Forbidden:
            return
        except ApiFailure as error:
            if error.status == 401:
                raise ApiFailure("the cluster does not accept your login; log in again, or check --context") from error
            raise ApiFailure(f"cannot reach the cluster: {error}; check that `kubectl version` works") from error

    def get(self, resource: Resource, shape: type[T], below: str = "", seconds: float = _PATIENCE) -> T:
        """`below` is the path behind a proxy."""
        return decode(self._call("get", resource, "GET", resource.path + below, seconds=seconds), shape)

    def find(self, resource: Resource, shape: type[T]) -> T | None:
        try:
            return self.get(resource, shape)
        except ApiFailure as error:
            if error.status == 404:
                return None
            raise

    def text(self, resource: Resource, **params: str) -> str:
        return self._call("get", resource, "GET", resource.path, params).decode(errors="replace")

    def each(self, resource: Resource, shape: type[T], *, labels: str = "", fields: str = "") -> Iterator[T]:
        """A page at a time, so that a large cluster's list is never whole in memory."""
        params = {"limit": str(_PAGE), "labelSelector": labels, "fieldSelector": fields}
        while True:
            answer = self._call("list", resource, "GET", resource.path, params)
            page: _Page[T] = decode(answer, _Page[shape])  # type: ignore[valid-type]
            yield from page.items or ()
            if not page.metadata.next_page:
                return
            params["continue"] = page.metadata.next_page

    def merge(self, resource: Resource, patch: Mapping[str, object]) -> None:
        self._call("patch", resource, "PATCH", resource.path, body=patch)

    def _call(
        self,
        verb: str,
        resource: Resource,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: Mapping[str, object] | None = None,
        seconds: float = _PATIENCE,
    ) -> bytearray:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else None
        deadline, answer = time.monotonic() + seconds, bytearray()
        limit = None if seconds == math.inf else seconds
        try:
            with self._client.stream(method, path, params=params, json=body, headers=headers, timeout=limit) as reply:
                for chunk in reply.iter_bytes():
                    answer += chunk
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
        except httpx.TimeoutException:
            raise ApiFailure(f"no answer within {seconds:g} s") from None
        except httpx.HTTPError as error:
            raise ApiFailure(f"the connection broke: {error}") from error
        if reply.is_success:
            return answer
        raise _failure(reply.status_code, answer, verb, resource)


def _failure(status: int, answer: bytearray, verb: str, resource: Resource) -> ApiFailure:
    try:
        message = decode(answer, _Status).message
    except ApiFailure:  # the proxies answer in plain text
        message = answer.decode(errors="replace")
    # An admission policy or a refused impersonation gives this code too, and its own words say more.
    if status == 403 and f"cannot {verb} resource" in message:
        return Forbidden(verb, resource)
    return ApiFailure(message.split(" denied request: ", 1)[-1].strip()[:_LONGEST_MESSAGE] or f"HTTP {status}", status)
