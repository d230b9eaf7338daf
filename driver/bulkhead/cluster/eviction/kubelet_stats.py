"""Kubelet's figure for each pod's ephemeral storage, read from the node itself."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec import Struct, field

from bulkhead.cluster.client.api import Api, ApiFailure, decode
from bulkhead.cluster.client.node_cache import NodeCache
from bulkhead.cluster.client.pod_info import PodInfo
from bulkhead.cluster.eviction.rules import Part

_PERIOD = 10.0  # that of kubelet's own checks
_IDLE_PERIOD = 300.0  # only to keep `available` true to the facts
_BAD_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED"

_PartsByUid = Mapping[str, tuple[Part, ...]]


class _Figure(Struct, rename="camel"):
    name: str = ""
    time: datetime | None = None
    used_bytes: int = 0


class _Container(Struct):
    rootfs: _Figure | None = None
    logs: _Figure | None = None


class _PodRef(Struct):
    uid: str


class _Named(Struct, rename="camel"):
    pod_ref: _PodRef


class _PodStats(_Named):
    containers: list[_Container] | None = None
    volume: list[_Figure] | None = None
    total: _Figure | None = field(name="ephemeral-storage", default=None)


class _Summary(Struct):
    pods: tuple[()] | None  # they were taken out as they arrived


class KubeletSummary:
    """One thread calls `poll`; another says which pods it wants and reads their parts."""

    def __init__(self, kubelet: Api, node: NodeCache, clock: Callable[[], float] = time.monotonic) -> None:
        self.available = False
        self._kubelet = kubelet
        self._node = node
        self._clock = clock
        self._wanted: Mapping[str, PodInfo] = {}
        self._parts: _PartsByUid = {}
        self._fetched_at = 0.0
        self._certificate_name: str | None = None

    def want(self, pods: Mapping[str, PodInfo]) -> None:
        """Name, by UID, the pods for which the figure can matter. With none, kubelet is hardly ever asked."""
        self._wanted = pods

    def parts(self, uid: str) -> tuple[Part, ...]:
        return self._parts.get(uid, ())

    def poll(self) -> float:
        wanted = self._wanted
        if self.available and not wanted and self._clock() - self._fetched_at < _IDLE_PERIOD:
            self._parts = {}
            return _PERIOD / 5
        try:
            self._parts = self._fetch(wanted)
        except ApiFailure as error:
            self.available, self._parts = False, {}
            raise ApiFailure(f"{error} (meanwhile only the volumes count toward eviction)") from error
        self.available, self._fetched_at = True, self._clock()
        return _PERIOD if wanted else _PERIOD / 5

    def read_pods(self, take: Callable[[bytearray], None], *, with_storage: bool = True) -> None:
        """Pass each pod of the summary to `take`. Any thread can call this."""
        # The short form spares kubelet from measuring disk use, and needs the same rights.
        params = {} if with_storage else {"only_cpu_and_memory": "true"}
        try:
            self._read(params, take)
        except ApiFailure as error:
            raise ApiFailure(f"{error}{_advice(error)}") from error

    def _fetch(self, wanted: Mapping[str, PodInfo]) -> _PartsByUid:
        parts = {}

        def take(item: bytearray) -> None:
            if wanted and (uid := decode(item, _Named).pod_ref.uid) in wanted:
                parts[uid] = _parts(decode(item, _PodStats), wanted[uid])

        self.read_pods(take, with_storage=bool(wanted))
        return parts

    def _read(self, params: Mapping[str, str], take: Callable[[bytearray], None]) -> None:
        node, name = self._node.get(), self._certificate_name
        if node.kubelet_url is None:
            raise ApiFailure("the node has no address yet")
        url = f"{node.kubelet_url}/stats/summary"
        try:
            self._kubelet.get_list(url, _Summary, params, "pods", take, name)
        except ApiFailure as error:
            if _BAD_CERTIFICATE not in str(error):
                raise
            # Some kubelets' certificates name the host and not its address.
            other_name = None if name else node.host_name
            self._kubelet.get_list(url, _Summary, params, "pods", take, other_name)
            self._certificate_name = other_name


def _parts(stats: _PodStats, pod: PodInfo) -> tuple[Part, ...]:
    """Split the total by time of measurement. Kubelet stamps it with the time of its newest part."""
    if stats.total is None:
        return ()
    figures = [figure for each in stats.containers or () for figure in (each.rootfs, each.logs) if figure]
    figures += [figure for figure in stats.volume or () if figure.name in pod.local_volumes]
    # What is left may lie in volumes whose names were not kept, and must not pass for newer than it is.
    last = _Figure(used_bytes=stats.total.used_bytes) if pod.has_more_local_volumes else stats.total
    by_time: Counter[float] = Counter()
    rest = stats.total.used_bytes
    for figure in [*figures, last]:
        used = min(figure.used_bytes, rest)
        rest -= used
        by_time[figure.time.timestamp() if figure.time else 0.0] += used
    return tuple(Part(used, at) for at, used in by_time.items() if used)


def _advice(error: ApiFailure) -> str:
    if _BAD_CERTIFICATE in str(error):
        return "; set --kubelet-ca-file, or if it is self-signed --kubelet-insecure-tls (chart: kubeletInsecureTLS)"
    return "; the driver needs get on nodes/stats" if error.status in (401, 403) else ""
