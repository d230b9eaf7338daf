"""The functions and classes of release 0.1.0 whose signatures have no counterpart now. Only `compat` leads here."""

import argparse
import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

from bulkhead.backends.builtin import backends
from bulkhead.backends.interface import Home
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.cli import options
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.concurrency.periodic import repeating
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.metrics.series import ClusterFigures, Series
from bulkhead.model import FsType, Kind, Medium, Spec, Usage, Volume
from bulkhead.volumes.budget import Budget, Limits
from bulkhead.volumes.failures import Failures
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.manager import Manager
from bulkhead.volumes.notices import Notices
from bulkhead.volumes.recovery import Reconciler
from bulkhead.volumes.space.allowance import Allowances
from bulkhead.volumes.stats import StatsReader
from bulkhead.volumes.store import index

# Today's classes get their old members, since the other old names hand out instances of them.
for _class, _member, _read in (
    (Home, "staging", attrgetter("remount_point")),
    (index.Entry, "image_bytes", attrgetter("allocated")),
    (index.Entry, "may_have_image", lambda entry: entry.volume is None or entry.volume.spec.medium is Medium.DISK),
):
    setattr(_class, _member, property(_read))


def fill_in(arguments: argparse.Namespace, environment: Mapping[str, str]) -> None:
    vars(arguments).update(options.read_flags(arguments, environment))


def kubelet_dir(arguments: argparse.Namespace) -> KubeletDir | None:
    return options.settings_from(vars(arguments)).kubelet


def data_dir(arguments: argparse.Namespace) -> Path:
    return options.settings_from(vars(arguments)).data_dir


def endpoint(arguments: argparse.Namespace) -> Path:
    return options.settings_from(vars(arguments)).endpoint


def limits(arguments: argparse.Namespace) -> Limits:
    return options.settings_from(vars(arguments)).limits


def _command(name: str) -> Callable[[argparse.Namespace], int]:
    def run(arguments: argparse.Namespace) -> int:
        return int(importlib.import_module(f"bulkhead.cli.{name}").execute(options.settings_from(vars(arguments))))

    return run


run_demo, run_doctor, run_serve, run_volumes = map(_command, ("demo", "doctor", "serve", "volumes"))


def usage(counters: os.statvfs_result, spec: Spec | None) -> Usage:
    backend = backends(LoopPool(""))[spec.fs_type if spec else FsType.EXT4]
    return backend.measure(counters, Volume("", Kind.INLINE, spec, "", 0) if spec else None)


class Entry(index.Entry):
    def __init__(
        self,
        kind: Kind,
        home: Home,
        volume: Volume | None,
        pending: bool = False,
        damage: str = "",
        image_bytes: int = 0,
        **newer: object,  # what `dataclasses.replace` passes too
    ) -> None:
        backend = backends(LoopPool(""))[volume.spec.fs_type if volume else FsType.EXT4]
        super().__init__(kind, home, volume, backend, pending, damage, image_bytes)
        for field, value in newer.items():
            object.__setattr__(self, field, value)


class Store(index.Store):
    def __init__(self, root: Path, *, own: bool = False) -> None:
        super().__init__(root, backends(LoopPool(str(root))), own=own)


class Lifecycle(VolumeLifecycle):
    def __init__(self, store: Store, budget: Budget, own_mounts: OwnMounts, loops: LoopPool) -> None:
        store.backends = backends(loops)
        allowances = Allowances(store, budget.ledger, own_mounts, Notices(), Failures(store))
        super().__init__(store, budget, own_mounts, allowances, Notices())


class Recovery(Reconciler):
    def __init__(
        self,
        store: Store,
        lifecycle: Lifecycle,
        locks: KeyedLock,
        own_mounts: OwnMounts,
        loops: LoopPool,
        kubelet: KubeletDir | None,
    ) -> None:
        super().__init__(store, lifecycle, locks, own_mounts, kubelet)


class VolumeManager(Manager):
    def __init__(self, data_dir: Path, kubelet: KubeletDir | None, limits: Limits) -> None:
        self.loops = LoopPool(str(data_dir))
        super().__init__(data_dir, kubelet, limits, backends(self.loops))
        self.gauge, self.recovery = self.stats, self.reconciler


class Housekeeping:
    def __init__(self, recovery: Reconciler, loops: LoopPool) -> None:
        self._recovery = recovery
        self._loops = loops
        self._running = ExitStack()

    def start(self) -> None:
        self._running.enter_context(repeating("remove idle loop devices", self._loops.sweep))
        self._running.enter_context(repeating("reconcile the volumes", self._recovery.step))

    def stop(self) -> None:
        self._running.close()
        self._loops.close()


class Metrics(Series):
    def __init__(self, gauge: StatsReader, cluster: ClusterFigures | None) -> None:
        super().__init__(gauge, cluster)
