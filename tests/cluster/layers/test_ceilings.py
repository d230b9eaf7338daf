"""Every kind of container of a whole-pod namespace gets a bounded layer, and works as it did."""

import re

import pytest

from bulkhead.model import MIB
from tests.cluster.harness import layers
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import BUSYBOX, IDLE
from tests.support.adoption import container, empty_dir, sidecar

CHART_VALUES = layers.LAYERS_VALUES

CEILING = 32 * MIB
KINDS = {
    "root": ({}, {}),
    "non-root": ({"securityContext": {"runAsUser": 1000, "runAsGroup": 2000}}, {}),
    "privileged": ({"securityContext": {"privileged": True}}, {}),
    "remapped": ({}, {"hostUsers": False}),
    "read-only": ({"securityContext": {"readOnlyRootFilesystem": True}}, {}),
}
LISTING = """cd /; find empty small large | sort | xargs stat -c '%N %F %a %u:%g'
    stat -c %h small/file; cat small/file large/7"""
FILL = "dd if=/dev/zero of=/tmp/fill bs=64k count=2000 2>&1 | grep -o 'No space'; rm /tmp/fill"


def limited(size):
    return {"resources": {"limits": {"ephemeral-storage": size}}}


@pytest.fixture(scope="module")
def pods(team, module_namespace, image_with_volumes):
    """Of each kind, a bounded pod and a plain one."""
    return {
        kind: [
            namespace.create_pod(kind, container={"image": image_with_volumes, **fields}, **spec)
            for namespace in (team, module_namespace)
        ]
        for kind, (fields, spec) in KINDS.items()
    }


@pytest.mark.parametrize("kind", KINDS)
def test_volumes_of_the_image_have_their_first_contents(pods, kind):
    bounded, plain = (each.wait_running().sh(LISTING) for each in pods[kind])
    assert bounded == plain
    assert "small/private directory 2750 1000:2000" in bounded


@pytest.mark.parametrize("kind", KINDS)
def test_a_runaway_stops_at_the_ceiling_wherever_it_writes(pods, kind):
    pod = pods[kind][0].wait_running()
    places = ["/empty", "/small"] + ["/tmp"] * (kind != "read-only") + ["/large"] * (kind != "remapped")
    for place in places:
        eventually(lambda place=place: int(pod.sh(f"stat -f -c %a {place}")) * 4096 > 0.99 * CEILING, "its room")
        assert 0.96 * CEILING <= pod.fill(place) <= CEILING, place
        pod.sh(f"rm {place}/fill")
    if kind != "read-only":
        done = pod.exec("sh", "-c", "dd if=/dev/zero bs=64k count=2000 >>/blob", check=False)
        assert "No space left on device" in done.stderr
        assert 0.9 * CEILING <= int(pod.sh("stat -c %s /blob")) <= CEILING
    assert pod.container_status()["restartCount"] == 0
    causes = [each["message"] for each in pod.events("LayerNotBounded")]
    assert ["mount an emptyDir" in each for each in causes] == [True] * (kind == "remapped")


def test_a_full_layer_is_reported(driver, team, pods):
    pod = pods["root"][0]
    assert 'layer of container "main" is full' in pod.wait_for_event("LayerFull")["message"]
    pod.wait_for_event("LayerNearlyFull")
    labels = {"namespace": team.name, "pod": "root", "container": "main"}
    assert driver.metric("bulkhead_layer_capacity_bytes", **labels) == CEILING
    assert 0.96 * CEILING <= driver.metric("bulkhead_layer_peak_used_bytes", **labels) <= CEILING
    assert driver.metric("bulkhead_layer_unbounded", pod="root") is None
    assert driver.metric("bulkhead_layer_unbounded", pod="remapped") == 1
    assert "ok    layers" in driver.pod().exec("bulkhead", "doctor", check=False).stdout


def test_init_containers_sidecars_restarts_and_debug_containers(cluster, team, tmp_path):
    size = "echo $((($(stat -f -c %a /) + 255) / 256))"
    script = f"{size}; {FILL}; test -e /v/ran || {{ touch /v/ran; echo last words >/dev/termination-log; exit 1; }}"
    first = [
        container("init", "8Mi", command=["sh", "-c", size]),
        sidecar("proxy", "100Mi", command=["sh", "-c", f"{size}; {IDLE}"]),
    ]
    pod = team.create_pod("many", {"v": empty_dir()}, script=f"{script}; {IDLE}", initContainers=first)
    eventually(lambda: pod.container_status().get("restartCount") and pod.container_status()["ready"], "a restart")
    assert pod.container_status()["lastState"]["terminated"]["message"] == "last words\n"
    debug = ["debug", f"-n{team.name}", "many", f"--image={BUSYBOX}", "--container=debug", "--profile=general"]
    cluster.kubectl(*debug, "--", "sh", "-c", f"{size}; {FILL}")
    expected = {"init": "128\n", "proxy": "200\n", "main": "32\nNo space\n", "debug": "32\nNo space\n"}
    eventually(lambda: pod.logs("debug").count("\n") == 2, "the debug container to end")
    assert {name: pod.logs(name) for name in expected} == expected
    (tmp_path / "sent").write_text("there and back")
    cluster.kubectl("cp", "-c", "main", tmp_path / "sent", f"{team.name}/many:/tmp/file")
    cluster.kubectl("cp", "-c", "main", f"{team.name}/many:/tmp/file", tmp_path / "received")
    assert (tmp_path / "received").read_text() == "there and back"
    assert not pod.events("LayerNotBounded")


def test_a_container_that_cannot_write_its_root_gets_no_image(lab, team):
    pod = team.create_pod("sealed", container=KINDS["read-only"][0]).wait_running()
    assert "sealed" not in {each["layer"]["pod"]["name"] for each in layers.records(lab)}
    assert not pod.events("LayerNotBounded")


def test_kubelet_counts_the_layer_and_evicts_as_it_does_a_plain_one(team, module_namespace):
    script = f"dd if=/dev/zero of=/tmp/file bs=1M count=15; {IDLE}"
    both = [it.create_pod("greedy", script=script, container=limited("10Mi")) for it in (team, module_namespace)]
    bounded, plain = (each.wait_for_event("Evicted")["message"] for each in both)
    assert bounded == plain


def test_a_package_install_and_a_c_build_give_what_they_give_in_a_plain_layer(lab, driver, team, module_namespace):
    script = f"""set -e; {layers.INSTALL}; {layers.BUILD}
        ./example >/dev/null; echo there and back | ./zpipe | ./zpipe -d
        find /usr /build /var/lib/dpkg/info -printf '%p %y %m %U:%G %l\\n' | sort | md5sum
        find /usr /build -type f | sort | xargs md5sum | md5sum"""
    fields = {"image": lab.add_image("packages"), **limited("1Gi")}
    both = [
        it.create_pod("build", script=script, container=fields, restartPolicy="Never")
        for it in (team, module_namespace)
    ]
    bounded, plain = (each.wait_for_phase("Succeeded").logs() for each in both)
    assert bounded == plain
    assert bounded.startswith("there and back\n")
    peak = eventually(lambda: re.search(r"/build name=main size=2Gi peak=([0-9]+)", driver.logs()), "its end")
    assert int(peak[1]) > 100


def test_nothing_is_left_when_the_pods_are_gone(lab, cluster, team, pods):
    assert layers.traces(lab)
    cluster.request("DELETE", f"/api/v1/namespaces/{team.name}/pods")
    eventually(lambda: not layers.traces(lab), "every layer to go")
    assert "failed to remove directory" not in lab.log("containerd")
