"""The parts that read a data dir without owning it. They work beside a running driver."""

from pathlib import Path

from bulkhead.backends.builtin import BuiltinBackends
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.backends.runner import Failures
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.set_aside import ObservedSetAside
from bulkhead.cli.settings import Settings
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.usage.peaks import PeaksFile
from bulkhead.usage.sampler import Sampler
from bulkhead.volumes.store.index import Store


class Inspection:
    def __init__(self, settings: Settings, data_dir: Path) -> None:
        own_mounts, reaper = OwnMounts(), Reaper()
        own_mounts.survey()
        self.backends = BuiltinBackends(own_mounts, LoopPool(str(data_dir)), PodsCgroup(settings.pods_cgroup))
        self.store = Store(data_dir, self.backends, reaper, own=False)
        self.sampler = Sampler(self.store, Failures(self.store), PeaksFile(data_dir))
        self.capacity = Capacity(
            settings.limits,
            data_dir,
            self.store,
            self.backends,
            reaper,
            ObservedSetAside(data_dir),
            on_kubelets_disk=settings.is_on_kubelets_disk(data_dir),
        )
