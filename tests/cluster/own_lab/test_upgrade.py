"""From the last release and back under writing pods, by the words of the changelog and the manual.

Each test goes on from the one before.
"""

import re

import pytest

from bulkhead import __version__
from bulkhead.model import MIB
from tests.cluster.harness import images
from tests.cluster.harness.admin import REPOSITORY
from tests.cluster.harness.admission import admitted, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.manual import snippet
from tests.cluster.harness.pods import Namespace, inline, pod_manifest
from tests.cluster.harness.writers import Writer
from tests.support.adoption import empty_dir, gate_in

pytestmark = [pytest.mark.release, pytest.mark.timeout(900)]

LAB_SETTINGS = {"LAB_DISK": "16G"}
LAST = "0.2.0"
ROLLOUT = "kubectl -n kube-system rollout status daemonset/bulkhead"
BY_HAND = {
    "ext4": inline(size="64Mi"),
    "xfs": inline(size="300Mi", fs_type="xfs"),
    "unreserved": inline(size="1Gi", reserve="false"),
    "memory": inline(size="64Mi", medium="Memory"),
}
ADOPTED = {"sized": empty_dir("64Mi"), "unsized": empty_dir()}
READ_ONLY_ROOT = {"securityContext": {"readOnlyRootFilesystem": True}}


@pytest.fixture(scope="module")
def old(lab, admin, releases, scratch):
    """The last release's tree. It is installed with its recipe for production."""
    source, archive = releases(LAST).source, scratch / "old.tar"
    images.build_driver(archive, source, f"localhost/bulkhead:{LAST}")
    lab.load_image(archive)
    archive.unlink()
    admin.push(LAST, f"localhost/bulkhead:{LAST}")
    admin.push(__version__)
    admin.type(f"""
        cd {source}
        helm install bulkhead deploy/chart -n kube-system --set image.repository={REPOSITORY} \\
          --values deploy/examples/production-values.yaml
        {ROLLOUT}
        kubectl apply -f deploy/examples/bounded-namespace.yaml
        kubectl create namespace copy
        kubectl label namespace copy bulkhead.csi/adopt=all example.com/bounded-disk=true
        kubectl create namespace ci
        kubectl label namespace ci bulkhead.csi/adopt=all
    """)
    return source


@pytest.fixture(scope="module")
def ci(cluster, old):
    return Namespace(cluster, "ci")


@pytest.fixture(scope="module")
def bounded(cluster, old):
    return Namespace(cluster, "bounded")


@pytest.fixture(scope="module")
def writers(ci):
    """Started under the last release."""
    wait_for_adoption(ci, replaces_emptydirs)
    started = [Writer(ci, "by-hand", BY_HAND), Writer(ci, "adopted-before", ADOPTED)]
    for writer in started:
        writer.pod.wait_running()
    assert replaces_emptydirs(started[1].pod.get())
    return started


def replaces_emptydirs(pod):
    return all("csi" in volume for volume in pod["spec"]["volumes"] if volume["name"] in ADOPTED)


def wait_for_adoption(namespace, is_adopted, **fields):
    def adopts():
        reply = dry_run(namespace, pod_manifest("probe", ADOPTED, **fields))
        assert reply.status == 201, reply.text
        return is_adopted(reply.json())

    eventually(adopts, "adoption")


def assert_never_stopped(writers):
    for writer in writers:
        with writer.watched():
            assert (len(writer.acknowledged), writer.pod.container_status()["restartCount"]) == (1, 0)
        writer.assert_whole()


def assert_runs(admin, version):
    assert f"bulkhead {version} serves" in admin.type(f"{ROLLOUT}; kubectl -n kube-system logs daemonset/bulkhead")


def test_the_upgrade_stops_no_writer_and_loses_nothing(admin, writers, ci, bounded):
    upgrade = snippet("production.md", "--reset-then-reuse-values").replace("NEW", __version__)
    with writers[0].watched(), writers[1].watched():
        admin.type(f"{upgrade.strip()} --set layers.enabled=true")
        admin.type(snippet("../CHANGELOG.md", "bounded-namespace.yaml"))
        wait_for_adoption(ci, gate_in)
        meanwhile = ci.create_pod("meanwhile", ADOPTED)
        assert_runs(admin, __version__)
    assert_never_stopped(writers)
    assert meanwhile.wait_running().mount("/sized")[1] == "xfs"
    wait_for_adoption(bounded, gate_in)
    assert bounded.create_pod("whole", ADOPTED).wait_running().mount("/sized")[1] == "xfs"
    eventually(lambda: "layer:main" in admin.type("kubectl bulkhead volumes -n bounded"), "a bounded layer")


def test_a_copy_of_the_recipe_still_takes_a_pod_with_no_emptydir(cluster, old):
    assert gate_in(admitted(Namespace(cluster, "copy"), pod_manifest("app", container=READ_ONLY_ROOT)))


def test_doctor_names_the_pods_to_replace(admin, writers):
    report = admin.type("kubectl -n kube-system exec daemonset/bulkhead -- bulkhead doctor")
    unsafe = {"by-hand/ext4", "by-hand/unreserved", "adopted-before/sized", "adopted-before/unsized"}
    assert set(re.findall(r"\bci/([\w-]+/\w+)", re.search(r"journals .*", report)[0])) == unsafe
    assert "data=writeback" in admin.type("kubectl bulkhead doctor", check=False)


def test_the_rollback_stops_no_other_writer_and_loses_nothing(admin, cluster, old, writers, ci, bounded):
    writers = [*writers, Writer(ci, "by-hand-after", BY_HAND)]
    writers[-1].pod.wait_running()
    admin.type(snippet("production.md", "kubectl label namespaces -l example.com/bounded-disk"))
    listed = admin.type(snippet("production.md", "grep bulkhead-csi-gate"))
    assert sorted(line.split()[:2] for line in listed.splitlines()) == [["bounded", "whole"], ["ci", "meanwhile"]]
    admin.type("kubectl -n bounded delete pod whole; kubectl -n ci delete pod meanwhile")
    with writers[0].watched(), writers[1].watched(), writers[2].watched():
        admin.type(snippet("production.md", "helm rollback").replace("REVISION", "1"))
        assert_runs(admin, LAST)
    admin.type(f"kubectl apply -f {old}/deploy/examples/bounded-namespace.yaml")
    admin.type("kubectl label namespace ci bulkhead.csi/adopt=all")
    assert_never_stopped(writers)
    for namespace in (ci, bounded):
        wait_for_adoption(namespace, replaces_emptydirs, container=READ_ONLY_ROOT)
        again = namespace.create_pod("again", ADOPTED, container=READ_ONLY_ROOT).wait_running()
        assert 60 * MIB < again.fill("/sized") <= 64 * MIB


def test_the_last_release_deletes_every_volume(admin, lab, writers):
    admin.type("kubectl delete namespace ci bounded")
    eventually(lambda: not list(lab.root.glob("var/lib/kubelet/bulkhead/*/*/")), "an empty data dir")
    assert "kubelet/bulkhead" not in lab.sh("losetup --all")
