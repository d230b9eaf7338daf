"""`bulkhead serve`: the driver. Its parts are made from the bottom up, each from those before it."""

import gc
import logging
import os
import resource
import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

from bulkhead import __version__
from bulkhead.backends.builtin import BuiltinBackends
from bulkhead.backends.image.files import reserves_space
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.backends.runner import Failures
from bulkhead.backends.volume import ThinVolume
from bulkhead.capacity import set_aside
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.deferred_logs import DeferredLogs
from bulkhead.capacity.thin_limiter import ThinLimiter
from bulkhead.capacity.thin_upkeep import ThinUpkeep
from bulkhead.cli import handover
from bulkhead.cli.readiness import can_serve_pods
from bulkhead.cli.settings import WITHOUT_API, Settings
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.concurrency.loops import Loops
from bulkhead.errors import NotPossible
from bulkhead.events import EventRecorder, NoEvents
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import nearest_existing
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.metrics.holder_series import HolderSeries
from bulkhead.metrics.node_report import node_report
from bulkhead.metrics.routes import Routes
from bulkhead.metrics.series import Series
from bulkhead.metrics.sources import Sources
from bulkhead.rpc import registration
from bulkhead.rpc.controller import Controller
from bulkhead.rpc.identity import Identity
from bulkhead.rpc.node import Node
from bulkhead.rpc.plugin import Plugin
from bulkhead.rpc.server import serve_csi
from bulkhead.usage.holders import HolderSurvey
from bulkhead.usage.low_disk import LowDiskEvents
from bulkhead.usage.peaks import PeaksFile
from bulkhead.usage.sampler import Sampler
from bulkhead.usage.volume_stats import VolumeStats
from bulkhead.volumes.adopted import AdoptedVolumes
from bulkhead.volumes.claim_mounts import ClaimMounts
from bulkhead.volumes.claim_resize import ResizeRefusals
from bulkhead.volumes.claims import Claims
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.empty_dirs import layout_fault
from bulkhead.volumes.health import DataDirHealth
from bulkhead.volumes.hidden_files import HiddenFiles
from bulkhead.volumes.inline import InlineVolumes
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.propagation import require_propagation, require_propagation_from_container
from bulkhead.volumes.recovery import Reconciler
from bulkhead.volumes.resize import Resizer
from bulkhead.volumes.runtime_link import RuntimeLink
from bulkhead.volumes.service import VolumeService
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.lock import DataDirLock
from bulkhead.volumes.targets import Targets
from bulkhead.volumes.unbounded import UnboundedLayers

if TYPE_CHECKING:
    from bulkhead.cli.kube_parts import KubeParts

log = logging.getLogger(__name__)


def execute(settings: Settings) -> NoReturn:
    stop_signal = _catch_stop_signals()
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # each call logs, so this adds up
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("bulkhead").setLevel(settings.log_level.upper())
    # A node's pods can all start at once, and the usual soft limit of 1024 descriptors is too few for that.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # As much as possible is checked before the takeover, so that a bad setting stops a rollout at its first nodes.
    if kubelet := settings.kubelet:
        kubelet.verify()
    own_pod = kubelet.own_pod() if kubelet else None
    if own_pod:
        require_propagation_from_container(own_pod)
    settings = _within_what_the_disk_can_do(settings)
    kube, lock = _kube_parts(settings), DataDirLock(settings.data_dir)
    routes = Routes(settings.metrics_address, handover.standby_probe(settings.endpoint))
    gc.freeze()  # a burst of calls sets off a full collection, which would hold them all up to go through every module
    gc.set_threshold(50_000)  # a scrape makes tens of thousands of objects, none of them in a cycle

    def report_ready() -> None:
        _check_propagation_of_claims(settings, in_pod=bool(own_pod))
        routes.listen()

    try:
        standby = handover.acquire(settings, lock, stop_signal, report_ready)
    except handover.Stopped:
        os._exit(0)
    _check_propagation_of_claims(settings, in_pod=bool(own_pod))
    driver = _Driver(settings, kube, routes, lock)
    if standby:
        standby.take_over(driver.layers, driver.link)
    with ExitStack() as running:
        driver.start(running)
        name, socket = settings.driver_name, settings.endpoint
        log.info("bulkhead %s serves %s on %s, with its data in %s", __version__, name, socket, settings.data_dir)
        os.read(stop_signal, 1)
        if own_pod and any(isinstance(each, ThinVolume) for each in driver.store.all()):
            handover.wait_for_replacement(lock)
        log.info("stopping; volumes stay mounted")
    # Python's own exit would wait for every thread of a pool, and one may hang in a system call for ever.
    os._exit(0)


class _Driver:
    def __init__(self, settings: Settings, kube: "KubeParts | None", routes: Routes, lock: DataDirLock) -> None:
        """Take over the locked data dir, and what an earlier process left mounted."""
        self.settings, self.kube, self.routes, self.lock = settings, kube, routes, lock
        data_dir, kubelet, limits = settings.data_dir, settings.kubelet, settings.limits

        own_mounts, reaper, locks = OwnMounts(), Reaper(), KeyedLock()
        self.loop_devices = LoopPool(str(data_dir))
        backends = BuiltinBackends(own_mounts, self.loop_devices, PodsCgroup(settings.pods_cgroup))
        self.store = store = Store(data_dir, backends, reaper, own=True)
        own_mounts.survey()
        _check_data_dir(settings, store)

        cluster = kube.cluster if kube else None
        self.events: EventRecorder = kube.events if kube else NoEvents()
        events = self.events

        set_aside_file = set_aside.SetAside(data_dir) if limits.set_aside and not store.failure else None
        shared = settings.is_on_kubelets_disk(data_dir)
        self.capacity = Capacity(limits, data_dir, store, backends, reaper, set_aside_file, on_kubelets_disk=shared)
        if set_aside_file and (warning := set_aside.excess_warning(limits.set_aside, self.capacity.room())):
            log.warning("%s", warning)
        self.failures = Failures(store)
        self.sampler = Sampler(store, self.failures, PeaksFile(data_dir))
        self.survey = HolderSurvey(self.sampler, kube.summary if kube else None, on_kubelets_disk=shared)
        self.low_disk = LowDiskEvents(self.survey, events)
        self.limiter = ThinLimiter(data_dir, store, self.capacity, self.low_disk if kube else events, self.failures)

        flags, targets = ContainerFlags(data_dir, cluster), Targets(kubelet, data_dir)
        resizer = Resizer(limits, store, self.capacity, self.limiter, cluster, events)
        lifecycle = Lifecycle(store, backends, self.capacity, self.limiter, resizer, flags, events)
        self.reconciler = Reconciler(store, locks, lifecycle, resizer, kubelet)
        self.link, self.unbounded = RuntimeLink(wanted=settings.runtime is not None), UnboundedLayers(events)
        self.layers = Layers(settings.driver_name, store, locks, backends, lifecycle, self.link, self.unbounded)
        adopted = AdoptedVolumes(
            settings.driver_name,
            settings.adopt_settings,
            limits,
            store,
            locks,
            backends,
            self.capacity,
            lifecycle,
            self.layers,
            targets,
            flags,
            cluster,
            events,
        )
        self.service = VolumeService(
            store,
            locks,
            InlineVolumes(limits, store, backends, lifecycle, targets, flags, cluster, events),
            adopted,
            Claims(limits, store, backends, self.capacity, lifecycle),
            ClaimMounts(store, lifecycle, targets, flags),
            resizer,
            ResizeRefusals(events),
        )

    def start(self, running: ExitStack) -> None:
        """What is started here is stopped, last first, when `running` ends."""
        running.callback(self.loop_devices.close)
        running.callback(self.sampler.save_peaks)
        running.callback(self._leave_limits)
        loops = running.enter_context(Loops())
        # This comes first, because a driver of 0.3.0 lowers every limit when it stops.
        loops.start("share out the disk's room", self.limiter.step, longest_retry=1)
        loops.start("remove idle loop devices", self.loop_devices.sweep)
        # The first pass runs beside the first calls, so that a stuck volume cannot keep the driver from starting.
        loops.start("reconcile the volumes", self.reconciler.step)
        if self.settings.limits.set_aside:
            loops.start("set space aside", self.capacity.keep_set_aside, longest_retry=1)
        upkeep = ThinUpkeep(self.store, self.capacity, self.failures)
        loops.start("back and trim the images", upkeep.step)
        loops.start("allocate the deferred logs", DeferredLogs(self.store, self.capacity, self.failures).step)
        loops.start("sample the volumes", self.sampler.step)
        loops.start("follow the adopted volumes", lambda: self.sampler.follow(upkeep.changing))
        if kubelet := self.settings.kubelet:
            loops.start("look below the adopted volumes", HiddenFiles(kubelet, self.store, self.events).step)
        if self.kube:
            self.kube.start(loops, self.store, self.service, self.capacity, self.sampler, self.failures)
            loops.start("name the holders of a low disk", self.low_disk.step)
            self.kube.watch_layers(loops, self.layers, self.link)
        self._listen(running, loops)

    def _leave_limits(self) -> None:
        if not self.lock.has_waiter():
            self.limiter.divide_and_stop()

    def _listen(self, running: ExitStack, loops: Loops) -> None:
        settings, kube, kubelet = self.settings, self.kube, self.settings.kubelet
        evictor, summary = (kube.evictor, kube.summary) if kube else (None, None)
        fault = layout_fault(kubelet) if kubelet else None
        sources = Sources(
            self.store,
            self.sampler,
            self.capacity,
            self.limiter,
            self.failures,
            evictor,
            summary,
            self.link,
            self.unbounded,
            fault,
            HolderSeries(self.survey, self.capacity, kubelet.path, settings.kubelet_threshold) if kubelet else None,
        )
        series, health = Series(sources), DataDirHealth(settings.data_dir, self.store.failure)
        if settings.runtime:
            from bulkhead.runtime.plugin import NriPlugin

            nri = NriPlugin(settings.driver_name, settings.runtime, self.layers, self.link, series.observe_call)
            loops.start("follow the runtime's containers", nri.step)
            loops.start("make spare layers for restarts", self.layers.replace_spares, longest_retry=30)
        expands = settings.controller and settings.limits.allow_growth
        plugin = Plugin(settings.driver_name, settings.node_id, settings.controller, expands)
        server = serve_csi(
            settings.endpoint,
            Identity(plugin, health),
            Node(plugin, self.service, VolumeStats(self.store, self.sampler, self.events)),
            Controller(plugin, self.service) if settings.controller else None,
            series.observe_call,
        )
        running.callback(server.stop)

        def probe(only_curable: bool) -> None:
            health.check(only_curable=only_curable)
            if not server.is_reachable():
                raise NotPossible(f"{server.path} was deleted; restart the driver")

        if kubelet:
            socket = registration.Registration(kubelet.registry, plugin.name, server.path, series.observe_call)
            running.enter_context(closing(socket))
            loops.start("register with kubelet", socket.step, registration.LONGEST_PAUSE)
            if kube and settings.remove_startup_taint:
                kube.remove_startup_taint(loops, lambda: can_serve_pods(socket, self.link, health))
        self.routes.serve(series.registry, probe, lambda: node_report(settings.node_id, sources))


def _within_what_the_disk_can_do(settings: Settings) -> Settings:
    with suppress(OSError):  # a data dir that has failed is logged later
        if not reserves_space(nearest_existing(settings.data_dir)):
            lost = "their space is not reserved" + (", and none is set aside" if settings.limits.set_aside else "")
            log.warning("%s is not on ext4 or XFS: Disk volumes are bounded, but %s", settings.data_dir, lost)
            return replace(settings, limits=replace(settings.limits, set_aside=0))
    return settings


def _check_data_dir(settings: Settings, store: Store) -> None:
    """This changes the data dir, so it comes after other drivers are locked out."""
    if store.failure:
        log.error("%s is unusable (%s): volumes can only be unpublished", store.root, store.failure)
    else:
        set_aside.remove_link(store.root)
    if kubelet := settings.kubelet:
        store.note_kubelet_dir(kubelet.path)


def _check_propagation_of_claims(settings: Settings, *, in_pod: bool) -> None:
    """Claims are mounted in the data dir."""
    if settings.kubelet and settings.controller:
        require_propagation(settings.data_dir)
        if in_pod:
            require_propagation_from_container(settings.data_dir)


def _kube_parts(settings: Settings) -> "KubeParts | None":
    if not settings.has_api_access():
        log.info("no API access: %s", WITHOUT_API)
        return None
    from bulkhead.cli.kube_parts import KubeParts

    return KubeParts(settings)


def _catch_stop_signals() -> int:
    """A descriptor that becomes readable on SIGTERM or SIGINT, whichever thread the kernel delivers it to."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return readable
