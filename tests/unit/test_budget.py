import psutil

from bulkhead.backends.builtin import backends
from bulkhead.backends.image import files
from bulkhead.backends.interface import Unwritten
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.errors import NotPossible
from bulkhead.linux import loop
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import MIB, FsType, Kind, Spec, Volume
from bulkhead.volumes.budget import Budget, Limits
from bulkhead.volumes.charges import inline_capacity
from bulkhead.volumes.space.ledger import Taken
from bulkhead.volumes.stats import StatsReader
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for


def test_a_node_that_cannot_make_disk_volumes_offers_nothing(tmp_path, monkeypatch):
    def load():
        raise NotPossible("no loop devices")

    store = Store(tmp_path, backends(LoopPool(str(tmp_path))))
    budget = Budget(Limits(disk_budget=MIB), store)
    monkeypatch.setattr(loop, "load", load)
    assert inline_capacity(budget.disk_room()) == MIB
    assert inline_capacity(StatsReader(store, budget, OwnMounts()).disk_room()) == 0


def test_an_image_deleted_while_the_room_is_read_does_not_count_twice(tmp_path, monkeypatch):
    store = Store(tmp_path, backends(LoopPool(str(tmp_path))), own=True)
    for name in ("stays", "goes"):
        volume = Volume(name, Kind.INLINE, Spec(FsType.EXT4, MIB, 16), "", MIB, image_size=MIB)
        entry = store.begin(volume)
        entry.home.image.write_bytes(b"x" * MIB)
        store.commit(entry, volume)
    disk_usage = psutil.disk_usage

    def delete_then_read(path):
        store.retire(store.get(key_for("goes")))
        store.remove(store.get(key_for("goes")))
        return disk_usage(path)

    monkeypatch.setattr(psutil, "disk_usage", delete_then_read)
    room = Budget(Limits(), store).disk_room()
    assert room.inline_images == files.occupied(store.get(key_for("stays")).home.image)


def test_data_that_reaches_the_disk_between_a_reading_and_its_use_counts_once(tmp_path):
    store = Store(tmp_path, backends(LoopPool(str(tmp_path))), own=True)
    volume = Volume("sparse", Kind.INLINE, Spec(FsType.EXT4, 64 * MIB, 16, reserve=False), "", 0, image_size=64 * MIB)
    store.commit(entry := store.begin(volume), volume)
    ledger, reading = Budget(Limits(), store).ledger, Taken(0, Unwritten(buffered=6 * MIB, preallocated=2 * MIB))
    owed = []
    for landed in (0, 4, 7, 9):
        entry.home.image.write_bytes(b"x" * landed * MIB)
        owed.append(round(ledger.note({entry.key: reading}).owed / MIB))
    assert owed == [8, 4, 1, 0]
