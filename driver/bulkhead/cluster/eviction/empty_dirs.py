"""The usage of plain emptyDirs. Kubelet measures it, but exports no series of it."""

from msgspec import Struct

from bulkhead.cluster.client.api import decode
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.eviction.kubelet_stats import KubeletSummary
from bulkhead.model import PodRef
from bulkhead.report import EmptyDirReport

PERIOD = 15.0  # kubelet itself measures a volume every minute or two


class _PodRef(Struct):
    namespace: str
    name: str
    uid: str


class _Volume(Struct, rename="camel"):
    name: str = ""
    used_bytes: int | None = None
    inodes_used: int = 0


class _PodStats(Struct, rename="camel"):
    pod_ref: _PodRef
    volume: list[_Volume] | None = None


class EmptyDirs:
    """One thread calls `poll`. The summary does not say which volumes are emptyDirs, so the pod cache does."""

    def __init__(self, summary: KubeletSummary, pods: PodCache) -> None:
        self.usage: list[EmptyDirReport] | None = None  # None while kubelet cannot be read
        self._summary = summary
        self._pods = pods
        self._peaks: dict[tuple[str, str], int] = {}

    def poll(self) -> float:
        found: dict[tuple[str, str], EmptyDirReport] = {}

        def take(item: bytearray) -> None:
            stats = decode(item, _PodStats)
            ref = PodRef(stats.pod_ref.namespace, stats.pod_ref.name, stats.pod_ref.uid)
            media = dict(pod.empty_dirs) if (pod := self._pods.get(ref)) else {}
            for volume in stats.volume or ():
                if volume.name in media and volume.used_bytes is not None:
                    found[ref.uid, volume.name] = EmptyDirReport(
                        namespace=ref.namespace,
                        pod=ref.name,
                        pod_uid=ref.uid,
                        volume=volume.name,
                        medium=media[volume.name],
                        used_bytes=volume.used_bytes,
                        inodes_used=volume.inodes_used,
                        peak_bytes=max(volume.used_bytes, self._peaks.get((ref.uid, volume.name), 0)),
                    )

        try:
            self._summary.read_pods(take)
        except Exception:
            self.usage = None
            raise
        self._peaks = {key: report.peak_bytes for key, report in found.items()}
        self.usage = list(found.values())
        return PERIOD
