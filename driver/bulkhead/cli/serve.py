"""`bulkhead serve`: the driver."""

import gc
import logging
import os
import resource
import signal
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from bulkhead import __version__
from bulkhead.backends.builtin import backends
from bulkhead.backends.image.files import reserves_space
from bulkhead.cli.cluster_options import WITHOUT_API, cluster_options
from bulkhead.cli.settings import Settings
from bulkhead.concurrency.periodic import repeat, repeating
from bulkhead.errors import NotPossible
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import nearest_existing
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.metrics.endpoint import serve_http
from bulkhead.metrics.node_report import node_report
from bulkhead.metrics.series import Series
from bulkhead.report import ROUTE
from bulkhead.rpc.plugin import Plugin
from bulkhead.rpc.registration import Registration
from bulkhead.rpc.server import serve_csi
from bulkhead.volumes.budget import Limits
from bulkhead.volumes.manager import Manager
from bulkhead.volumes.propagation import require_propagation, require_propagation_from_container

if TYPE_CHECKING:
    from bulkhead.cluster.agent import ClusterAgent

log = logging.getLogger(__name__)


def execute(settings: Settings) -> int:
    wake_up = _catch_stop_signals()
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # each call logs, so this adds up
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("bulkhead").setLevel(settings.log_level.upper())
    # A node's pods can all start at once, and the usual soft limit of 1024 descriptors is too few for that.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    kubelet, data_dir = settings.kubelet, settings.data_dir
    if kubelet:
        kubelet.verify()
    loops, limits = LoopPool(str(data_dir)), _limits(settings)
    volumes = Manager(data_dir, kubelet, limits, backends(loops, PodsCgroup(settings.pods_cgroup)))
    if kubelet and settings.controller:
        require_propagation(data_dir)
    if kubelet and (pod := kubelet.own_pod()):
        require_propagation_from_container(pod)
        if settings.controller:
            require_propagation_from_container(data_dir)
    agent = _cluster_agent(settings, volumes)
    metrics = Series(volumes.stats, agent)
    plugin = Plugin(
        settings.driver_name,
        settings.node_id,
        settings.controller,
        settings.controller and settings.limits.allow_growth,
    )

    gc.freeze()  # a burst of calls sets off a full collection, which would hold them all up to go through every module
    with ExitStack() as running:
        running.callback(loops.close)
        running.enter_context(repeating("remove idle loop devices", loops.sweep))
        # The first pass runs beside the first calls, so that a stuck volume cannot keep the driver from starting.
        running.enter_context(repeating("reconcile the volumes", volumes.reconciler.step))
        # Not waited for at the end: what it sets stays in force, whenever it stops.
        repeat("share out the disk's room", volumes.allowances.step, threading.Event(), longest_retry=1)
        if limits.set_aside:
            repeat("set space aside", volumes.ledger.watch_set_aside, threading.Event(), longest_retry=1)
        running.callback(volumes.stats.save_peaks)
        repeat("sample the volumes' peaks", volumes.stats.sample, threading.Event())
        repeat("return deleted data to the node", volumes.trimmer.step, threading.Event())
        if agent:
            volumes.consult(agent)
            volumes.notices.sink = agent.warn
            volumes.notices.ended = agent.ended
            volumes.notices.news_sink = agent.tell
            agent.start()
            if settings.limits.allow_growth:
                volumes.promised = agent.start_growing(volumes.stats, volumes.grow).promised
            running.callback(agent.stop)
        server = serve_csi(settings.endpoint, plugin, volumes, metrics.observe_call)
        running.callback(server.stop)
        if kubelet:
            running.callback(Registration(kubelet.registry, plugin.name, server.path, metrics.observe_call).stop)

        def check(*, only_curable: bool) -> None:
            volumes.check_health(only_curable=only_curable)
            if not server.is_reachable():
                raise NotPossible(f"{server.path} was deleted; restart the driver")

        if settings.metrics_address:
            probes = {"/healthz": lambda: check(only_curable=False), "/livez": lambda: check(only_curable=True)}
            documents = {ROUTE: lambda: node_report(settings.node_id, volumes.stats, agent)}
            serve_http(settings.metrics_address, metrics.registry, probes, documents)
        log.info("bulkhead %s serves %s on %s, with its data in %s", __version__, plugin.name, server.path, data_dir)
        os.read(wake_up, 1)
        log.info("stopping; volumes stay mounted")
    return 0


def _limits(settings: Settings) -> Limits:
    with suppress(OSError):  # the manager logs a data dir that has failed
        if not reserves_space(nearest_existing(settings.data_dir)):
            lost = "their space is not reserved" + (", and none is set aside" if settings.limits.set_aside else "")
            log.warning("%s is not on ext4 or XFS: Disk volumes are bounded, but %s", settings.data_dir, lost)
            return replace(settings.limits, set_aside=0)
    return settings.limits


def _catch_stop_signals() -> int:
    """A descriptor that becomes readable on SIGTERM or SIGINT, whichever thread the kernel delivers it to."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return readable


def _cluster_agent(settings: Settings, volumes: Manager) -> "ClusterAgent | None":
    if (options := cluster_options(settings)) is None:
        log.info("no API access: %s", WITHOUT_API)
        return None
    from bulkhead.cluster.agent import ClusterAgent  # costs time and memory, so only when needed

    return ClusterAgent(options, volumes.stats)
