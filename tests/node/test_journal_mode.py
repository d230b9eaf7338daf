"""Volumes that release 0.2.0 mounted with data=writeback are named, and are safe from their next mount on."""

import json

from tests.node.commands import doctor
from tests.node.kubelet import Claim, inline, unreserved
from tests.node.workload import save
from tests.support.driver import clean_environment, start_command


def test_they_are_named_until_their_pod_is_replaced_or_the_node_reboots(make_driver, releases):
    def assert_named(*volumes):
        report = json.loads(driver.http("/volumes"))["volumes"]
        assert {each["pod"] for each in report if each["unsafeJournal"]} == {volume.pod_name for volume in volumes}
        verdict, finding = doctor(driver)[1]["journals"]
        assert (verdict, finding.count("team/")) == ("warn" if volumes else "ok", len(volumes))
        assert all(f"team/{volume.pod_name}/" in finding for volume in volumes)

    driver = make_driver("--controller", "--allow-unreserved", spawn=start_command)
    driver.environment = releases("0.2.0").environment
    claim, unjournalled = Claim(driver.start()).create(), Claim(driver, crashSafe="false").create()
    old = [volume.publish() for volume in (inline(driver), unreserved(driver))]
    first, second, fleeting = claim.in_pod().publish(), claim.in_pod(), unjournalled.in_pod().publish()
    for volume in (*old, first, fleeting):
        save(volume.target / "file", b"kept")

    driver.environment = clean_environment()
    inline(driver.restart()).publish()
    second.publish()
    assert_named(*old, first, second)

    for volume in (first, second, fleeting):
        volume.unpublish()
    successors = [each.in_pod().publish() for each in (claim, unjournalled)]
    assert [(volume.target / "file").read_bytes() for volume in successors] == [b"kept"] * 2
    assert_named(*old)

    driver.reboot()
    assert [(volume.publish().target / "file").read_bytes() for volume in old] == [b"kept"] * 2
    assert_named()
