"""The driver's view of the cluster, put together from this package's parts."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead.cluster.client import pod_resources
from bulkhead.cluster.client.api import Api, ApiFailure
from bulkhead.cluster.client.connection import api_client, kubelet_client, load_config
from bulkhead.cluster.client.node_cache import NodeCache
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.events import Events
from bulkhead.cluster.eviction.empty_dirs import EmptyDirs
from bulkhead.cluster.eviction.endings import Endings
from bulkhead.cluster.eviction.evictor import Evictor
from bulkhead.cluster.eviction.kubelet_stats import KubeletSummary
from bulkhead.cluster.eviction.monitor import Monitor
from bulkhead.cluster.extended_resource.advertiser import CapacityAdvertiser
from bulkhead.cluster.growth import Grow, GrowthRequests
from bulkhead.cluster.health import HealthReporter
from bulkhead.concurrency.periodic import repeat
from bulkhead.errors import Unavailable
from bulkhead.model import Ending, MemoryCeiling, PodRef, Volume, VolumeSource
from bulkhead.quantity import format_bytes
from bulkhead.report import EmptyDirReport

READ_SECONDS = 3.0  # how long a publish waits for the API


@dataclass(frozen=True)
class ClusterOptions:
    node_name: str
    driver_name: str
    kubeconfig: Path | None  # None: the service account
    eviction: str  # "enforce", "warn" or "off"
    advertise_capacity: bool
    kubelet_insecure_tls: bool
    kubelet_ca_file: Path | None
    watch_emptydirs: bool = False
    allow_growth: bool = False


class ClusterAgent:
    """A `PodAdvisor`. Making one does no network I/O, and only its two questions ever wait for the API."""

    def __init__(self, options: ClusterOptions, volumes: VolumeSource) -> None:
        config = load_config(options.kubeconfig)
        api = Api(api_client(config))
        kubelet = Api(kubelet_client(config, options.kubelet_ca_file, insecure=options.kubelet_insecure_tls))
        disk_resource = f"{options.driver_name}/disk"
        self._options = options
        self._stopped = threading.Event()
        self._pods = PodCache(api, options.node_name, disk_resource)
        self._node = NodeCache(api, options.node_name, disk_resource)
        self._events = Events(api, options.driver_name, options.node_name)
        self._summary = KubeletSummary(kubelet, self._node)
        self._evictor = Evictor(api, self._events, enforce=options.eviction == "enforce")
        self._capacity = CapacityAdvertiser(self._node, self._pods, volumes)
        self._health = HealthReporter(volumes, self._events)
        self._monitor = Monitor(
            volumes,
            self._pods,
            self._summary,
            self._events,
            self._evictor,
            grown_by=options.driver_name if options.allow_growth else None,
        )
        self._endings = Endings(self._pods, self._events)
        self._empty_dirs = EmptyDirs(self._summary, self._pods)

    def start(self) -> None:
        repeat("follow this node's pods", self._pods.follow, self._stopped)
        repeat("read this node", self._refresh_node, self._stopped)
        repeat("send events", self._events.send_queued, self._stopped)
        repeat("check the volumes' health", self._health.step, self._stopped)
        repeat("tell the owners of ended pods", self._endings.step, self._stopped)
        if self._options.watch_emptydirs:
            repeat("read the usage of emptyDirs", self._empty_dirs.poll, self._stopped, longest_retry=30)
        if self._options.eviction != "off":
            repeat("check the volumes' usage", self._monitor.step, self._stopped)
            repeat("read kubelet's summary", self._summary.poll, self._stopped, longest_retry=30)
        if self._options.advertise_capacity:
            repeat("advertise capacity", self._capacity.step, self._stopped)

    def start_growing(self, volumes: VolumeSource, grow: Grow) -> GrowthRequests:
        requests = GrowthRequests(volumes, grow, self._pods, self._events, self.memory_ceiling)
        repeat("grow volumes", requests.step, self._stopped)
        return requests

    def stop(self) -> None:
        """Does not wait: a thread that is in a call ends when the call does."""
        self._stopped.set()

    def memory_ceiling(self, pod: PodRef) -> MemoryCeiling:
        deadline = time.monotonic() + READ_SECONDS
        try:
            limit = self._pods.read(pod, READ_SECONDS).memory_limit
        except ApiFailure as error:
            raise Unavailable(f"cannot read pod {pod.namespace}/{pod.name} from the API: {error}") from error
        try:
            node = self._node.get(timeout=max(0.5, deadline - time.monotonic()))
            if node.allocatable_memory is None:
                raise ApiFailure("it reports no allocatable memory")
        except ApiFailure as error:
            if limit:  # nearly always the smaller of the two, and better than no ceiling
                return pod_resources.pod_ceiling(limit)
            raise Unavailable(f"cannot read node {self._options.node_name} from the API: {error}") from error
        return pod_resources.memory_ceiling(limit, node.allocatable_memory, node.kubelet_version)

    def kubelet_version(self, patience: float) -> tuple[int, int] | None:
        with suppress(ApiFailure):
            node = self._node.get(patience) if patience else self._node.latest
            return node.kubelet_version if node else None
        return None

    def published(self, volume: Volume, asked: int | None, cut_to: MemoryCeiling | None) -> None:
        for publication in volume.publications:
            if publication.pod and asked is not None and cut_to:
                message = (
                    f'Volume "{publication.name}" asked for {format_bytes(asked)} and was cut down to '
                    f"{format_bytes(volume.spec.size)}, {cut_to.reason}."
                )
                self._events.warn(publication.pod, "VolumeSizeReduced", message)
        if self._options.eviction != "off":
            self._monitor.published(volume)

    def warn(self, pod: PodRef, reason: str, message: str) -> None:
        self._events.warn(pod, reason, message)

    def ended(self, ending: Ending) -> None:
        self._endings.ended(ending)

    def empty_dirs(self) -> list[EmptyDirReport] | None:
        return self._empty_dirs.usage

    def tell(self, pod: PodRef, reason: str, message: str) -> None:
        self._events.enqueue(replace(event, type="Normal") for event in self._events.draft(pod, reason, message))

    def evictions(self) -> Mapping[str, int]:
        return self._evictor.counts()

    def summary_available(self) -> bool:
        return self._summary.available or self._empty_dirs.usage is not None

    def _refresh_node(self) -> float:
        self._node.refresh()
        # Kubelet may zero the extended resource when it starts. Nothing else that is read changes often.
        return 10 if self._options.advertise_capacity else 60
