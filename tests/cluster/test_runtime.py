"""What containerd 2 and a current runc make of a volume: its mount flags, and pods in a user namespace."""

import itertools

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.flags import KINDS, VIEWS, flags_seen, viewer, views_that_run_a_program

CHART_VALUES = {"unreserved": {"enabled": True}}

EVERY_PLACE = set(itertools.product(VIEWS, KINDS))


def test_the_lab_has_the_runtime_that_users_have(lab):
    containerd, runc = lab.runtime()
    assert containerd >= (2, 0)
    assert runc >= (1, 4)


@pytest.mark.parametrize("host_users", [True, False], ids=["host users", "own users"])
@pytest.mark.parametrize("noexec", [False, True], ids=["defaults", "noexec"])
def test_each_kind_of_volume_is_bounded_and_keeps_its_flags_in_every_view(namespace, noexec, host_users):
    volumes = {name: make(noexec=str(noexec).lower()) for name, make in KINDS.items()}
    pod = viewer(namespace, "app", volumes, hostUsers=host_users).wait_running()
    assert (pod.sh("cat /proc/self/uid_map").split()[1] == "0") == host_users
    assert flags_seen(pod) == dict.fromkeys(EVERY_PLACE, {"nosuid", "nodev"} | ({"noexec"} if noexec else set()))
    assert views_that_run_a_program(pod) == (set() if noexec else EVERY_PLACE)
    assert pod.sh("stat -c %u:%g /whole/* /whole/*/echo | sort -u") == "0:0"
    pod.sh("rm /whole/*/echo /whole/*/part/echo; sync /whole/*")
    for name in KINDS:
        size = (300 if name == "xfs" else 8) * MIB
        assert 0.97 * size <= pod.fill(f"/whole/{name}") <= size


def test_a_device_opens_only_in_a_volume_that_allows_it(namespace):
    volumes = {"closed": KINDS["ext4"](), "open": KINDS["ext4"](nosuid="false", nodev="false")}
    pod = viewer(namespace, "app", volumes).wait_running()
    pod.sh("for v in /whole/*; do mknod $v/null c 1 3; done; cat /whole/open/null /read-only/open/null")
    assert flags_seen(pod)["whole", "open"] == set()
    for view in ("whole", "read-only"):
        assert "Permission denied" in pod.exec("cat", f"/{view}/closed/null", check=False).stderr


def test_doctor_says_that_the_flags_hold(driver):
    assert "ok    mount flags" in driver.pod().exec("bulkhead", "doctor", check=False).stdout
