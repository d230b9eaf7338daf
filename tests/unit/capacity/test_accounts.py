import shutil

import psutil
import pytest

from bulkhead.backends.builtin import BuiltinBackends
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.backends.volume import Unwritten
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.errors import NoRoom, NotPossible
from bulkhead.linux import loop
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.model import MIB, FsType, Kind, Record, Spec
from bulkhead.volumes.store.index import Store
from tests.support.flags import parse


@pytest.fixture
def backends(tmp_path):
    return BuiltinBackends(OwnMounts(), LoopPool(str(tmp_path)), PodsCgroup())


@pytest.fixture
def store(tmp_path, backends):
    return Store(tmp_path, backends, Reaper(), own=True)


@pytest.fixture
def capacity(store, backends):
    limits = parse("--disk-budget=1Mi", "--min-free=0").limits
    return Capacity(limits, store.root, store, backends, Reaper(), None, on_kubelets_disk=False)


def reserved(name):
    return Record(name, Kind.INLINE, Spec(FsType.EXT4, MIB, 16), "", MIB, image_size=MIB)


def stored(store, record, contents=b""):
    store.begin(volume := store.new(record))
    volume.directory.image.write_bytes(contents)
    return store.commit(volume)


def test_a_node_that_cannot_make_disk_volumes_offers_nothing(capacity, backends, monkeypatch):
    def load():
        raise NotPossible("no loop devices")

    with monkeypatch.context() as able:
        able.setattr(backends, "check_node", lambda fs_type: None)
        assert capacity.disk().for_inline == MIB
    monkeypatch.setattr(loop, "load", load)
    assert capacity.disk().for_inline == 0


def test_a_volume_counts_once_from_its_admission_to_its_removal(capacity, store):
    def figures():
        return capacity.disk().budget.charged, capacity.room().owed

    with capacity.admit(store.new(reserved("first"))):
        assert figures() == (MIB, MIB)
        with pytest.raises(NoRoom, match="0 of 1Mi is left"), capacity.admit(store.new(reserved("second"))):
            pass
        volume = stored(store, reserved("first"), b"x" * MIB)
        assert figures() == (MIB, 0)
    assert figures() == (MIB, 0)
    store.retire(volume)
    store.remove(volume)
    assert figures() == (0, 0)


def test_an_image_deleted_while_the_room_is_read_does_not_count_twice(capacity, store, monkeypatch):
    stays, goes = (stored(store, reserved(name), b"x" * MIB) for name in ("stays", "goes"))
    disk_usage = psutil.disk_usage

    def delete_then_read(path):
        store.retire(goes)
        store.remove(goes)
        return disk_usage(path)

    monkeypatch.setattr(psutil, "disk_usage", delete_then_read)
    assert capacity.disk().inline_images == stays.image.occupied()


def test_data_that_reaches_the_disk_between_a_reading_and_its_use_counts_once(capacity, store):
    spec = Spec(FsType.EXT4, 64 * MIB, 16, reserve=False)
    volume = stored(store, Record("sparse", Kind.INLINE, spec, "", 0, image_size=64 * MIB))
    reading, owed = ThinUse(8 * MIB, 0, Unwritten(buffered=6 * MIB, preallocated=2 * MIB)), []
    for landed in (0, 4, 7, 9):
        volume.directory.image.write_bytes(b"x" * landed * MIB)
        owed.append(round(capacity.update_thin_use({volume: reading}).owed / MIB))
    assert owed == [8, 4, 1, 0]


def test_a_mounted_image_that_somebody_deleted_keeps_its_blocks_and_is_owed_none(capacity, store):
    volume = stored(store, reserved("volume"), b"x" * MIB)
    shutil.rmtree(volume.directory.path)
    assert store.needs_commit(volume)
    store.commit(volume)
    assert capacity.room().owed == 0
