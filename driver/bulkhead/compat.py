"""Keeps the import paths and public names of release 0.1.0 working. Nothing is loaded until an old name is used.

A row maps a module, or one `module:name` in it, to where it is now. What has no counterpart with the same signature
is rebuilt in `cli.legacy`.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

MOVED = {
    "cli.demo:run": "cli.legacy:run_demo",
    "cli.doctor:Drawback": "cli.node_checks:Drawback",
    "cli.doctor:check_kernel": "cli.node_checks:check_kernel",
    "cli.doctor:run": "cli.legacy:run_doctor",
    "cli.options": "cli.legacy",
    "cli.serve:run": "cli.legacy:run_serve",
    "cli.volumes:run": "cli.legacy:run_volumes",
    "cluster.api": "cluster.client.api",
    "cluster.capacity": "cluster.extended_resource.advertiser",
    "cluster.connection": "cluster.client.connection",
    "cluster.evictor": "cluster.eviction.evictor",
    "cluster.facts": "cluster.client.pod_info",
    "cluster.facts:PodFacts": "cluster.client.pod_info:PodInfo",
    "cluster.facts:facts_of": "cluster.client.pod_info:pod_info",
    "cluster.fullness": "cluster.eviction.fullness",
    "cluster.limits": "cluster.client.pod_resources",
    "cluster.loops": "concurrency.periodic",
    "cluster.monitor": "cluster.eviction.monitor",
    "cluster.node:NodeFacts": "cluster.client.node_cache:NodeInfo",
    "cluster.node:OwnNode": "cluster.client.node_cache:NodeCache",
    "cluster.offer": "cluster.extended_resource.capacity",
    "cluster.offer:new_offer": "cluster.extended_resource.capacity:capacity_to_advertise",
    "cluster.pods": "cluster.client.pod_cache",
    "cluster.podspec": "cluster.client.pod_schema",
    "cluster.summary": "cluster.eviction.kubelet_stats",
    "cluster.verdicts": "cluster.eviction.rules",
    "media": "backends",
    "media.backend": "backends.interface",
    "media.backend:Home": "cli.legacy:Home",
    "media.backend:STAGING": "backends.interface:REMOUNT",
    "media.disk": "backends.image.backend",
    "media.disk:Disk": "backends.image.backend:ImageBackend",
    "media.ext4": "backends.image.ext4",
    "media.images": "backends.image.files",
    "media.memory": "backends.tmpfs",
    "media.memory:Memory": "backends.tmpfs:TmpfsBackend",
    "media.own_mounts": "backends.own_mounts",
    "media.readings:fault": "backends.image.backend:file_system_fault",
    "media.readings:shutdown_error": "linux.fs_control:shutdown_error",
    "media.readings:usage": "cli.legacy:usage",
    "media.teardown": "backends.image.teardown",
    "media.teardown:thaw": "linux.fs_control:thaw_if_possible",
    "media.teardown:thaw_unreachable": "backends.image.teardown:free_unreachable",
    "media.xfs": "backends.image.xfs",
    "metrics.series:Metrics": "cli.legacy:Metrics",
    "volumes.attributes": "volumes.request.attributes",
    "volumes.claim_terms": "volumes.request.storage_class",
    "volumes.claim_terms:claim_id": "volumes.store.keys:claim_id",
    "volumes.claim_terms:is_claim_id": "volumes.store.keys:is_claim_id",
    "volumes.gauge": "volumes.stats",
    "volumes.gauge:Gauge": "volumes.stats:StatsReader",
    "volumes.housekeeping:Housekeeping": "cli.legacy:Housekeeping",
    "volumes.housekeeping:IDLE_LOOP_LIFE": "linux.loop_pool:IDLE_LIFE",
    "volumes.housekeeping:RECONCILE_PERIOD": "volumes.recovery:RECONCILE_PERIOD",
    "volumes.lifecycle:Lifecycle": "cli.legacy:Lifecycle",
    "volumes.lifecycle:backends": "backends.builtin:backends",
    "volumes.locks:VolumeLocks": "concurrency.keyed_lock:KeyedLock",
    "volumes.manager:VolumeManager": "cli.legacy:VolumeManager",
    "volumes.mount_flags": "volumes.request.mount_flags",
    "volumes.quantity": "quantity",
    "volumes.records": "volumes.store.record",
    "volumes.recovery:Recovery": "cli.legacy:Recovery",
    "volumes.sizes": "volumes.request.values",
    "volumes.sizing": "volumes.request.size_limits",
    "volumes.store:DISK_FAILURES": "volumes.store.index:DISK_FAILURES",
    "volumes.store:Entry": "cli.legacy:Entry",
    "volumes.store:Store": "cli.legacy:Store",
    "volumes.store:key_for": "volumes.store.keys:key_for",
    "volumes.turnstile:Turnstile": "concurrency.throttle:Throttle",
    "volumes.watchdog:Watchdog": "concurrency.timeouts:Timeouts",
}

_ROOT = "bulkhead."
_OLD_MODULES = {_ROOT + row.partition(":")[0] for row in MOVED}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            is_package = any(other.startswith(f"{name}.") for other in _OLD_MODULES)
            return ModuleSpec(name, _Loader(name, ""), is_package=is_package)
        spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    """Runs the module's source, if it still has any, and has it look up in the table each name that it lacks."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        old = self.name.removeprefix(_ROOT)

        def names() -> list[str]:
            renamed = [row.removeprefix(f"{old}:") for row in MOVED if row.startswith(f"{old}:")]
            return sorted({*vars(module), *renamed, *(vars(_load(MOVED[old])) if old in MOVED else ())})

        def look_up(name: str) -> object:
            if name == "__all__":
                return [each for each in names() if not each.startswith("_")]
            if f"{old}:{name}" in MOVED:
                new_module, new_name = MOVED[f"{old}:{name}"].split(":")
                return getattr(_load(new_module), new_name)
            if old in MOVED and not name.startswith("__"):
                return getattr(_load(MOVED[old]), name)
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")

        vars(module).update(__getattr__=look_up, __dir__=names)


def _load(module: str) -> ModuleType:
    return importlib.import_module(_ROOT + module)
