"""`bulkhead serve`: the driver."""

import argparse
import logging
import os
import resource
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from bulkhead import __version__
from bulkhead.cli import options
from bulkhead.errors import InvalidRequest, NotPossible
from bulkhead.metrics.endpoint import serve_http
from bulkhead.metrics.series import Series
from bulkhead.rpc.plugin import Plugin
from bulkhead.rpc.registration import Registration
from bulkhead.rpc.server import serve_csi
from bulkhead.volumes.housekeeping import Housekeeping
from bulkhead.volumes.kubelet_dir import require_propagation
from bulkhead.volumes.manager import Manager

if TYPE_CHECKING:
    from bulkhead.cluster.agent import ClusterAgent

log = logging.getLogger(__name__)

_SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


def run(arguments: argparse.Namespace) -> int:
    wake_up = _catch_stop_signals()
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # each call logs, so this adds up
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("bulkhead").setLevel(arguments.log_level.upper())
    # A node's pods can all start at once, and the usual soft limit of 1024 descriptors is too few for that.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    kubelet, data_dir = options.kubelet_dir(arguments), options.data_dir(arguments)
    if kubelet:
        kubelet.verify()
    volumes = Manager(data_dir, kubelet, options.limits(arguments))
    if kubelet and arguments.controller:
        require_propagation(data_dir)
    agent = _cluster_agent(arguments, volumes)
    metrics = Series(volumes.stats, agent)
    plugin = Plugin(arguments.driver_name, arguments.node_id, arguments.controller)

    with ExitStack() as running:
        housekeeping = Housekeeping(volumes.recovery, volumes.loops)
        housekeeping.start()
        running.callback(housekeeping.stop)
        if agent:
            volumes.consult(agent)
            agent.start()
            running.callback(agent.stop)
        server = serve_csi(options.endpoint(arguments), plugin, volumes, metrics.observe_call)
        running.callback(server.stop)
        if kubelet:
            running.callback(Registration(kubelet.registry, plugin.name, server.path, metrics.observe_call).stop)

        def check(*, only_curable: bool) -> None:
            volumes.check_health(only_curable=only_curable)
            if not server.is_reachable():
                raise NotPossible(f"{server.path} was deleted; restart the driver")

        if arguments.metrics_address:
            probes = {"/healthz": lambda: check(only_curable=False), "/livez": lambda: check(only_curable=True)}
            serve_http(arguments.metrics_address, metrics.registry, probes)
        log.info("bulkhead %s serves %s on %s, with its data in %s", __version__, plugin.name, server.path, data_dir)
        os.read(wake_up, 1)
        log.info("stopping; volumes stay mounted")
    return 0


def _catch_stop_signals() -> int:
    """A descriptor that becomes readable on SIGTERM or SIGINT, whichever thread the kernel delivers it to."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return readable


def _cluster_agent(arguments: argparse.Namespace, volumes: Manager) -> "ClusterAgent | None":
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT_TOKEN.exists()
    if not (arguments.kubeconfig or in_pod):
        if arguments.advertise_capacity or arguments.eviction == "enforce":
            raise InvalidRequest(
                "--advertise-capacity and --eviction enforce need the API; set --kubeconfig, or run in a pod"
            )
        log.info("no API access: Memory volumes need a size, and there are no events or evictions")
        return None
    from bulkhead.cluster.agent import ClusterAgent, ClusterOptions  # costs time and memory, so only when needed

    settings = ClusterOptions(
        node_name=arguments.node_id,
        driver_name=arguments.driver_name,
        kubeconfig=arguments.kubeconfig,
        eviction=arguments.eviction,
        advertise_capacity=arguments.advertise_capacity,
        kubelet_insecure_tls=arguments.kubelet_insecure_tls,
        kubelet_ca_file=arguments.kubelet_ca_file,
    )
    return ClusterAgent(settings, volumes.stats)
