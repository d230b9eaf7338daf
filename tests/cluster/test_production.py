"""The recipe of docs/production.md, typed as it stands there, with the data dir on a small disk."""

import pytest

from bulkhead.model import GIB, MIB
from tests.cluster.harness.admission import admitted, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import small_disk
from tests.cluster.harness.manual import snippet
from tests.cluster.harness.pods import Namespace, inline, pod_manifest
from tests.support.adoption import ADOPT, KEEP, empty_dir
from tests.support.chart import DEPLOY

DISK = "/var/lib/production-disk"


@pytest.fixture(scope="module")
def bounded(lab, cluster, release):
    def type_in(containing):
        lab.sh(f"cd {DEPLOY.parent}; {snippet('production.md', containing).replace('kube-system', release.namespace)}")

    if release.values is not None:
        release.wait_until_empty()
    namespace = Namespace(cluster, "bounded")
    with small_disk(lab, DISK, 2 * GIB):
        try:
            release.configure({"dataDir": DISK})
            type_in("production-values.yaml")
            release.wait_ready()
            type_in("bounded-namespace.yaml")
            eventually(lambda: denial(dry_run(namespace, pod_manifest("probe", labels={ADOPT: "none"}))), "the policy")
            eventually(lambda: admitted(namespace, pod_manifest("probe", {"v": empty_dir()})), "it")
            yield namespace
        finally:
            cluster.kubectl(
                "delete", "--wait=false", "--ignore-not-found", "-f", DEPLOY / "examples/bounded-namespace.yaml"
            )
            cluster.request("DELETE", "/api/v1/namespaces/bounded/pods")
            release.wait_until_empty()
            release.configure({})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"labels": {ADOPT: "none"}}, "was not adopted"),
        ({"volumes": {"v": empty_dir()}, "labels": {ADOPT: "none"}}, "was not adopted"),
        ({"volumes": {"gke-gcsfuse-tmp": empty_dir(), "v": empty_dir()}}, "was not adopted"),
        ({"volumes": {"v": {"hostPath": {"path": "/var/tmp"}}}}, "PodSecurity"),
        ({"volumes": {"v": inline(size="21Gi", reserve="false")}}, "20Gi"),
        ({"volumes": {f"v{number}": inline(size="20Gi") for number in range(5)}}, "exceeded quota"),
        (
            {"container": {"resources": {"limits": {"ephemeral-storage": "1Ti"}}}},
            "maximum ephemeral-storage",
        ),
    ],
    ids=[
        "an opt-out with no volume",
        "an opt-out",
        "a kept name",
        "hostPath",
        "one large volume",
        "many reserved",
        "a large limit",
    ],
)
def test_each_way_around_it_is_refused(bounded, fields, cause):
    reply = dry_run(bounded, pod_manifest("app", **fields))
    assert reply.status in (403, 422)
    assert cause in reply.json()["message"]


def test_no_volume_can_be_kept_from_adoption_even_after_admission(bounded):
    pod = bounded.create_pod("gated", {"v": empty_dir()}, schedulingGates=[{"name": "test/never"}])
    done = bounded.cluster.kubectl("annotate", "-n", bounded.name, "pod", pod.name, f"{KEEP}=v", check=False)
    assert "was not adopted" in done.stderr
    pod.delete()


def test_a_plain_emptydir_cannot_take_the_disk_to_its_end(lab, release, bounded):
    pod = bounded.create_pod("runaway", {"v": empty_dir()}).wait_running()
    assert int(pod.sh("touch /tmp/file; stat -f -c %a /tmp")) * 4096 < 2 * GIB  # its layer is on that disk too
    assert GIB < pod.fill("/v") < 2 * GIB - 256 * MIB
    pod.wait_for_event("NodeDiskLow")
    assert pod.phase == "Running"
    pod.delete()
    eventually(lambda: release.metric("bulkhead_disk_set_aside_bytes") > 190 * MIB, "a tenth to be set aside again")


def test_a_pod_whose_volumes_together_pass_its_limit_is_evicted(bounded):
    container = {"resources": {"limits": {"ephemeral-storage": "16Mi"}}}
    script = "for v in a b; do dd if=/dev/zero of=/$v/file bs=1M count=10; done; sleep 600"
    volumes = {"a": empty_dir(), "b": inline(size="1Gi", reserve="false")}  # kubelet sees only the first
    pod = bounded.create_pod("greedy", volumes, script=script, container=container)
    assert "together 20" in pod.wait_for_event("Evicting")["message"]
    pod.wait_gone()
