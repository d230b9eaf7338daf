"""Random histories on the real driver and kernel, checked after each step against a simple model."""

import os
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.node.kubelet import MIB, SMALL, PodVolume, inline, refused
from tests.node.workload import available, fill, is_allocated, save
from tests.support.waiting import wait_until

SOAK = bool(os.environ.get("BULKHEAD_TEST_SOAK"))
BUDGET = 420 * MIB  # one XFS volume and two or three small ones
OVERHEAD = {"ext4": 8 * MIB, "xfs": 96 * MIB}

any_index = st.integers(0, 7)


@dataclass
class Expected:
    volume: PodVolume
    fs_type: str
    size: int
    survives_reboot: bool
    reserve: bool
    mounted: bool = True
    files: dict = field(default_factory=dict)

    @property
    def charge(self):
        return 0 if self.fs_type == "tmpfs" or not self.reserve else self.size + OVERHEAD[self.fs_type]


def has_volumes(machine):
    return machine.volumes


def has_mounted(machine):
    return machine.those(mounted=True)


class Node(RuleBasedStateMachine):
    def __init__(self, driver):
        super().__init__()
        self.driver = driver
        self.volumes = []

    def those(self, mounted):
        return [each for each in self.volumes if each.mounted == mounted]

    def pick(self, index, among=None):
        among = among or self.volumes
        return among[index % len(among)]

    @rule(
        fs_type=st.sampled_from(["tmpfs", "ext4", "ext4", "ext4", "xfs"]),
        blocks=st.integers(256, 1024),
        crash_safe=st.booleans(),
        reserve=st.booleans(),
    )
    def publish(self, fs_type, blocks, crash_safe, reserve):
        size = SMALL["xfs"] if fs_type == "xfs" else blocks * 4096
        attributes = {"crashSafe": "false"} if fs_type == "ext4" and not crash_safe else {}
        reserve |= fs_type == "tmpfs"
        volume = inline(self.driver, fs_type, size, **attributes, reserve="" if reserve else "false")
        expected = Expected(volume, fs_type, size, fs_type != "tmpfs" and not attributes, reserve)
        if sum(each.charge for each in [*self.volumes, expected]) > BUDGET:
            with refused("RESOURCE_EXHAUSTED"):
                volume.publish()
        else:
            volume.publish()
            self.volumes.append(expected)

    @precondition(has_volumes)
    @rule(index=any_index)
    def repeat(self, index):
        self.pick(index).volume.publish()
        self.pick(index).mounted = True

    @precondition(has_mounted)
    @rule(index=any_index, name=st.sampled_from("abc"), data=st.binary(min_size=1, max_size=16))
    def write(self, index, name, data):
        expected = self.pick(index, self.those(mounted=True))
        expected.files[name] = data * 4096
        save(expected.volume.target / name, expected.files[name])

    @precondition(has_mounted)
    @rule(index=any_index)
    def run_away(self, index):
        expected = self.pick(index, self.those(mounted=True))
        if expected.fs_type != "xfs" or SOAK:
            stored = fill(expected.volume.target / "runaway") + sum(map(len, expected.files.values()))
            assert 0.97 * expected.size <= stored <= expected.size
            (expected.volume.target / "runaway").unlink()

    @precondition(has_volumes)
    @rule(index=any_index)
    def stats(self, index):
        expected = self.pick(index)
        reply = expected.volume.stats()
        assert (reply.usage[0].total, reply.volume_condition.abnormal) == (expected.size, not expected.mounted)
        if expected.mounted:
            assert reply.usage[0].used >= sum(map(len, expected.files.values()))

    @precondition(has_volumes)
    @rule(index=any_index)
    def unpublish(self, index):
        expected = self.pick(index)
        expected.volume.unpublish()
        assert not expected.volume.target.exists()
        self.volumes.remove(expected)

    @precondition(has_volumes)
    @rule()
    def kill(self):
        self.driver.restart()

    @precondition(has_mounted)
    @rule()
    def reboot(self):
        self.driver.reboot()
        for each in self.volumes:
            each.mounted = False
            if not each.survives_reboot:
                each.files = {}

    @precondition(lambda machine: machine.those(mounted=False))
    @rule(index=any_index)
    def pod_gone(self, index):
        expected = self.pick(index, self.those(mounted=False))
        expected.volume.remove_pod_dir()
        self.volumes.remove(expected)
        wait_until(lambda: not expected.volume.home.exists() and self.budget_adds_up(), "the volume is reclaimed")

    def budget_adds_up(self):
        return self.driver.metric("bulkhead_disk_reserved_bytes") == sum(each.charge for each in self.volumes)

    @invariant()
    def data_matches_and_bounds_hold(self):
        for each in self.those(mounted=True):
            assert {path.name: path.read_bytes() for path in each.volume.target.iterdir()} == each.files
            assert available(each.volume.target) <= each.size - sum(map(len, each.files.values()))

    @invariant()
    def the_node_adds_up(self):
        mounted = self.those(mounted=True)
        assert sorted(entry.path for entry in self.driver.mounts()) == sorted(
            str(each.volume.target) for each in mounted
        )
        assert len(self.driver.loop_devices()) == sum(each.fs_type != "tmpfs" for each in mounted)
        assert self.driver.homes() == sorted(each.volume.home for each in self.volumes)
        assert self.driver.images() == sorted(each.volume.image for each in self.volumes if each.fs_type != "tmpfs")
        assert all(is_allocated(each.volume.image) for each in self.volumes if each.charge)
        assert self.budget_adds_up()

    def teardown(self):
        for each in self.volumes:
            each.volume.unpublish()


@pytest.mark.xfs
def test_the_driver_follows_the_model_on_tmpfs_ext4_and_xfs(sweeping_driver):
    sweeping_driver.restart(f"--disk-budget={BUDGET}", "--set-aside=32Mi")
    # No shrinking: each try costs real mounts and restarts.
    effort = settings(
        phases=[Phase.generate],
        max_examples=300 if SOAK else 15,
        stateful_step_count=30,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Node(sweeping_driver), settings=effort)
    assert not sweeping_driver.leftovers()
