import contextlib

import pytest

from bulkhead.linux import loop
from bulkhead.linux.loop_pool import LoopPool


def test_numbers_are_chosen_once_the_module_is_loaded_and_its_partitions_are_known(monkeypatch):
    loaded = []

    def control():
        loaded.append(True)
        return contextlib.nullcontext()

    def most_partitions():
        if not loaded:
            raise FileNotFoundError
        return 15

    def add(device):
        raise LookupError(device.number)

    monkeypatch.setattr(loop, "_control", control)
    monkeypatch.setattr(loop, "_most_partitions", most_partitions)
    monkeypatch.setattr(loop.LoopDevice, "add", add)
    with pytest.raises(LookupError) as first, LoopPool("owner").attach(0, "label"):
        pass
    assert 2**15 <= first.value.args[0] < 2**16  # a minor has 20 bits, and the partitions take 4
