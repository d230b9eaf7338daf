"""The one reader of kubelet's summary. It has each pod's ephemeral storage, and who holds the node's disk."""

import heapq
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from msgspec import field

from bulkhead.disk_holders import Figure, NodeStats, PodStats, Summary
from bulkhead.kube.client.api import Api
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.client.pod_info import MOST_LOCAL_VOLUMES, PodInfo
from bulkhead.kube.decoding import ApiFailure, decode
from bulkhead.model import PodRef
from bulkhead.report import EmptyDirReport
from bulkhead.schema import Object

_EVICTION_PERIOD = 10.0  # that of kubelet's own checks
_EMPTY_DIR_PERIOD = 15.0  # kubelet itself measures a volume every minute or two
_IDLE_PERIOD = 300.0  # only to keep `available` true to the facts
_DISK_USE_PERIOD = 10.0  # at most this often, and only after somebody has asked
_DISK_USE_LIFETIME = 300.0  # longer than any usual interval between scrapes
_LONGEST_PAUSE = 2.0  # so that a pod that is newly wanted does not wait long
_BAD_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED"


@dataclass(frozen=True, slots=True)
class Part:
    """Of a pod's ephemeral storage: what kubelet measured at one time."""

    used: int
    sampled_at: float


class _Volume(Object):
    name: str = ""
    used_bytes: int | None = None
    inodes_used: int = 0


class _Volumes(Object):
    volume: list[_Volume] | None = None


class _Summary(Object):
    pods: tuple[()] | None  # they were taken out as they arrived
    node: NodeStats = field(default_factory=NodeStats)


class KubeletSummary:
    """One thread calls `poll`, and any can read the results."""

    def __init__(
        self,
        kubelet: Api,
        node: NodeCache,
        pods: PodCache,
        *,
        watch_empty_dirs: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._kubelet = kubelet
        self._node = node
        self._pods = pods
        self._watch_empty_dirs = watch_empty_dirs
        self._clock = clock
        self._certificate_name: str | None = None
        self._wanted: Mapping[str, PodInfo] = {}
        self._fetched_at: float | None = None  # None while kubelet cannot be read
        self._parts: Mapping[str, tuple[Part, ...]] = {}  # by the pod's UID
        self._empty_dirs: Mapping[tuple[str, str], EmptyDirReport] = {}  # by that and the volume's name
        self._disk_use = -math.inf, Summary()  # with the time of the reading
        self._disk_use_is_wanted = False
        self._has_tried = threading.Condition()  # notified after each reading, also after one that failed

    @property
    def available(self) -> bool:
        return self._fetched_at is not None

    def want(self, pods: Mapping[str, PodInfo]) -> None:
        """Name, by UID, the pods whose `parts` can matter. With none, kubelet is hardly ever asked."""
        self._wanted = pods

    def parts(self, uid: str) -> tuple[Part, ...]:
        return self._parts.get(uid, ()) if self.available and uid in self._wanted else ()

    def empty_dirs(self) -> list[EmptyDirReport] | None:
        """None unless they are watched, and kubelet answers."""
        return list(self._empty_dirs.values()) if self._watch_empty_dirs and self.available else None

    def disk_use(self, patience: float = 0) -> Summary | None:
        """The last reading, unless that is too old. Asking has `poll` take another, for which this can wait."""
        with self._has_tried:
            self._disk_use_is_wanted = True
            if patience and self.available:
                self._has_tried.wait_for(lambda: not (self._disk_use_is_due() and self.available), patience)
        read_at, summary = self._disk_use
        return summary if self.available and self._clock() - read_at < _DISK_USE_LIFETIME else None

    def poll(self) -> float:
        period = _EVICTION_PERIOD if self._wanted else _EMPTY_DIR_PERIOD if self._watch_empty_dirs else _IDLE_PERIOD
        left = 0 if self._fetched_at is None else self._fetched_at + period - self._clock()
        if left > 0 and not self._disk_use_is_due():
            return min(left, _LONGEST_PAUSE)
        self.fetch()
        return _LONGEST_PAUSE

    def fetch(self, *, with_disk_use: bool = False) -> None:
        try:
            self._fetch(whole=with_disk_use or self._disk_use_is_wanted or self._watch_empty_dirs or bool(self._wanted))
        finally:
            with self._has_tried:
                self._has_tried.notify_all()

    def _disk_use_is_due(self) -> bool:
        return self._disk_use_is_wanted and self._clock() - self._disk_use[0] >= _DISK_USE_PERIOD

    def _fetch(self, *, whole: bool) -> None:
        wanted = self._wanted
        holders: list[PodStats] = []
        parts: dict[str, tuple[Part, ...]] = {}
        empty_dirs: dict[tuple[str, str], EmptyDirReport] = {}

        def take(item: bytearray) -> None:
            stats = decode(item, PodStats)
            ref = stats.pod_ref
            if ref.uid in wanted:
                parts[ref.uid] = _parts(stats, wanted[ref.uid])
            # The summary does not say which volumes are emptyDirs, so the pod cache does.
            watched = self._pods.get(PodRef(ref.namespace, ref.name, ref.uid)) if self._watch_empty_dirs else None
            if watched:
                reports = self._reports(decode(item, _Volumes), watched)
                empty_dirs.update({(ref.uid, each.volume): each for each in reports})
            stats.volume = heapq.nlargest(MOST_LOCAL_VOLUMES, stats.volume or (), lambda it: it.used_bytes or 0)
            holders.append(stats)

        # The short form spares kubelet from measuring disk use, and needs the same rights.
        params = {} if whole else {"only_cpu_and_memory": "true"}
        try:
            node = self._read(params, take).node
        except ApiFailure as error:
            self._fetched_at = None
            raise ApiFailure(f"{error}{_advice(error)} (meanwhile only the volumes count toward eviction)") from error
        self._parts, self._empty_dirs, self._fetched_at = parts, empty_dirs, self._clock()
        if whole:
            self._disk_use, self._disk_use_is_wanted = (self._clock(), Summary(node, holders)), False

    def _reports(self, stats: _Volumes, pod: PodInfo) -> Iterator[EmptyDirReport]:
        media = dict(pod.empty_dirs)
        for figure in stats.volume or ():
            if figure.name in media and figure.used_bytes is not None:
                earlier = self._empty_dirs.get((pod.ref.uid, figure.name))
                yield EmptyDirReport(
                    namespace=pod.ref.namespace,
                    pod=pod.ref.name,
                    pod_uid=pod.ref.uid,
                    volume=figure.name,
                    medium=media[figure.name],
                    used_bytes=figure.used_bytes,
                    inodes_used=figure.inodes_used,
                    peak_bytes=max(figure.used_bytes, earlier.peak_bytes if earlier else 0),
                )

    def _read(self, params: Mapping[str, str], take: Callable[[bytearray], None]) -> _Summary:
        node, name = self._node.get(), self._certificate_name
        if node.kubelet_url is None:
            raise ApiFailure("the node has no address yet")
        url = f"{node.kubelet_url}/stats/summary"
        try:
            return self._kubelet.get_list(url, _Summary, params, "pods", take, name)
        except ApiFailure as error:
            if _BAD_CERTIFICATE not in str(error):
                raise
            # Some kubelets' certificates name the host and not its address.
            other_name = None if name else node.host_name
            rest = self._kubelet.get_list(url, _Summary, params, "pods", take, other_name)
            self._certificate_name = other_name
            return rest


def _parts(stats: PodStats, pod: PodInfo) -> tuple[Part, ...]:
    """Split the total by time of measurement. Kubelet stamps it with the time of its newest part."""
    if stats.total is None:
        return ()
    figures = [figure for each in stats.containers or () for figure in (each.rootfs, each.logs) if figure]
    figures += [figure for figure in stats.volume or () if figure.name in pod.local_volumes]
    # What is left may lie in volumes whose names were not kept, and must not pass for newer than it is.
    last = Figure(used_bytes=stats.total.used_bytes) if pod.has_more_local_volumes else stats.total
    by_time: Counter[float] = Counter()
    rest = stats.total.used_bytes or 0
    for figure in [*figures, last]:
        used = min(figure.used_bytes or 0, rest)
        rest -= used
        by_time[figure.time.timestamp() if figure.time else 0.0] += used
    return tuple(Part(used, at) for at, used in by_time.items() if used)


def _advice(error: ApiFailure) -> str:
    if _BAD_CERTIFICATE in str(error):
        return "; set --kubelet-ca-file, or if it is self-signed --kubelet-insecure-tls (chart: kubeletInsecureTLS)"
    return "; the driver needs get on nodes/stats" if error.status in (401, 403) else ""
