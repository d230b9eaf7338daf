"""The parts of the driver that need the API. Loading them costs time and memory, so it is imported only then."""

from collections.abc import Callable

from bulkhead.backends.runner import Failures
from bulkhead.capacity.accounts import Capacity
from bulkhead.cli.settings import Settings
from bulkhead.concurrency.loops import Loops
from bulkhead.kube.broken_pods import BrokenPods
from bulkhead.kube.client.api import Api
from bulkhead.kube.client.connection import api_client, kubelet_client, load_config
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.cluster import ApiCluster
from bulkhead.kube.events import ApiRecorder
from bulkhead.kube.eviction.evictor import Evictor
from bulkhead.kube.eviction.monitor import Monitor
from bulkhead.kube.extended_resource.advertiser import CapacityAdvertiser
from bulkhead.kube.resize_requests import ResizeRequests
from bulkhead.kube.startup_taint import StartupTaint
from bulkhead.kube.stuck_pods import StuckPods
from bulkhead.kube.summary import KubeletSummary
from bulkhead.kube.unwatched_layers import UnwatchedLayers
from bulkhead.linux.syscalls import CAP_SYS_RESOURCE, has_capability
from bulkhead.model import Medium, PodRef
from bulkhead.usage.alerter import FullnessAlerter, HealthAlerter
from bulkhead.usage.alerts import GrowthOffer
from bulkhead.usage.sampler import Sampler
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.runtime_link import RuntimeLink
from bulkhead.volumes.service import VolumeService
from bulkhead.volumes.store.index import Store


class KubeParts:
    """Making them does no network I/O. They know of no volume, so the volumes' parts can be given them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        config, name, node_name = load_config(settings.kubeconfig), settings.driver_name, settings.node_id
        self.server: str = config.cluster.server
        self.api = Api(api_client(config))
        kubelet = Api(kubelet_client(config, settings.kubelet_ca_file, insecure=settings.kubelet_insecure_tls))
        self.pods = PodCache(self.api, node_name, name)
        self.node = NodeCache(self.api, node_name, name)
        self.cluster = ApiCluster(self.pods, self.node)
        self.events = ApiRecorder(self.api, self.pods, name, node_name)
        self.summary = KubeletSummary(kubelet, self.node, self.pods, watch_empty_dirs=settings.watch_emptydirs)
        self.evictor = Evictor(self.api, self.events, enforce=settings.eviction == "enforce")

    def start(
        self,
        loops: Loops,
        store: Store,
        service: VolumeService,
        capacity: Capacity,
        sampler: Sampler,
        failures: Failures,
    ) -> None:
        """Start the loops that the settings call for."""
        settings, events = self._settings, self.events
        loops.start("follow this node's pods", self.pods.follow)
        loops.start("read this node", self._read_node)
        loops.start("send events", events.send_queued)
        loops.start("tell the owners of ended pods", events.find_owners)
        loops.start("check the volumes' health", HealthAlerter(sampler, events).step)
        stuck = StuckPods(settings.data_dir, store, self.api, self.pods, failures)
        loops.start("release the pods that wait on a full disk", stuck.step)
        broken = BrokenPods(sampler, self.api, self.pods, events)
        loops.start("delete the pods whose volumes have shut down", broken.step)
        if settings.reads_kubelets_summary:
            loops.start("read kubelet's summary", self.summary.poll, longest_retry=30)
        if settings.eviction != "off":
            grows = self.growth_offer() if settings.limits.allow_growth else None
            loops.start("check how full the volumes are", FullnessAlerter(sampler, events, grows).step)
            monitor = Monitor(store, sampler, self.pods, self.summary, self.evictor, events)
            loops.start("check the pods' limits", monitor.step)
        if settings.advertise_capacity:
            loops.start("advertise capacity", CapacityAdvertiser(self.node, self.pods, store, capacity).step)
        if settings.limits.allow_growth:
            loops.start("grow volumes", ResizeRequests(store, service, self.pods, self.cluster, events).step)

    def watch_layers(self, loops: Loops, layers: Layers, link: RuntimeLink) -> None:
        loops.start("look for unbounded layers", UnwatchedLayers(self.pods, layers, link).step)

    def remove_startup_taint(self, loops: Loops, can_serve: Callable[[], bool]) -> None:
        taint = StartupTaint(self.api, self._settings.node_id, self._settings.driver_name, can_serve)
        loops.start("remove the start-up taint", taint.step)

    def growth_offer(self) -> GrowthOffer:
        name, largest = self._settings.driver_name, self._settings.limits.max_volume_size
        return GrowthOffer(name, largest, self._pod_limit, grows_ext4=has_capability(CAP_SYS_RESOURCE))

    def _pod_limit(self, ref: PodRef, medium: Medium) -> int | None:
        if (pod := self.pods.get(ref)) is None:
            return None
        return pod.storage_limit if medium is Medium.DISK else pod.memory_limit.size if pod.memory_limit else None

    def _read_node(self) -> float:
        self.node.refresh()
        # Kubelet may zero the extended resource when it starts. Nothing else that is read changes often.
        return 10 if self._settings.advertise_capacity else 60
