"""A real driver on a disk that one pod fills and another then finds full."""

import pytest

from tests.node.kubelet import GIB, MIB, AdoptedPod
from tests.node.workload import fill, save
from tests.support.waiting import wait_until


@pytest.mark.xfs
def test_the_victims_event_names_the_runaway_and_the_runaways_tells_it_to_delete_files(on_own_disk, api):
    (driver := on_own_disk(GIB // 2, "--min-free=16%")).kill()
    api.serve(driver)
    victim, runaway = (AdoptedPod(driver, api, {"tmp": None}, settings={"default-size": "10Gi"}) for _ in range(2))
    victim.publish()
    runaway.publish()
    save(victim["tmp"] / "work", bytes(40 * MIB))
    fill(runaway["tmp"] / "file")
    fill(victim["tmp"] / "work")
    to_victim, to_runaway = (wait_until(lambda pod=pod: pod.events("NodeDiskLow"))[0] for pod in (victim, runaway))
    assert "No other pod holds as much as this one" in to_runaway
    assert "Another pod holds more than this one" in to_victim
    assert f"The largest holders of the disk are pod {runaway.gate.pod_name} (" in to_victim
