"""`kubectl bulkhead audit`."""

import shlex

import pytest

from bulkhead.kubectl.client import api
from bulkhead.model import GIB, MIB
from tests.support.adoption import ADOPT, KEEP, MAX_SIZE, TMP, Case, as_adopted, empty_dir
from tests.support.stand_in import SILENT, volume_report
from tests.unit.kubectl.samples import ADOPTING, HOSTILE, NOT_ADOPTING, is_inert, owner, pod

WEB = {"ownerReferences": owner("ReplicaSet", "web-5d9c"), "labels": {"pod-template-hash": "5d9c", "app": "web"}}


def hold(cluster, node, **used):
    """Kubelet's figure for the volume `tmp` of each pod."""
    pods = [
        {"podRef": {"namespace": "team", "name": name}, "volume": [{"name": "tmp", "usedBytes": used[name]}]}
        for name in used
    ]
    cluster.summaries[node] = {"pods": pods}


def namespace(cluster):
    return cluster.objects["namespaces"][0]["metadata"]


def test_before_the_driver_is_installed_it_measures_judges_warns_and_gives_the_commands(run, cluster, monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    cluster.add(
        pod("web1", **WEB), pod("web2", node="b", **WEB), pod("agent", ownerReferences=owner("DaemonSet", "logs"))
    )
    cluster.add(pod("db", {"tmp": empty_dir("1Gi"), "shm": empty_dir(medium="Memory")}))
    hold(cluster, "a", web1=GIB, db=2560 * MIB, agent=MIB)
    hold(cluster, "b", web2=12 * GIB)
    done = run("audit", "--context=prod")
    assert done.out == (
        "WORKLOAD    VOLUME  LIMIT   USED  SUGGEST   GETS  ADOPTION\n"
        "ds/logs     tmp         -    1Mi    256Mi      -  no: node's pod\n"
        "deploy/web  tmp         -   12Gi     32Gi  !10Gi  if labelled\n"
        "pod/db      shm         -      -        -      -  no: not on disk\n"
        "pod/db      tmp       1Gi  2.5Gi      8Gi   !2Gi  if labelled\n"
        "\n"
        "4 emptyDirs: 0 adopted, 2 that adoption would take, and 2 that it would leave alone.\n"
        "  not on disk: It has a medium, such as Memory, so it is not on the node's disk.\n"
        "  node's pod: Static, DaemonSet and system-critical pods must start while the driver is down.\n"
        "\n"
        "3 layers: 0 bounded, 2 that whole-pod would bound, and 1 that it would leave alone. -o wide also\n"
        "lists those that are not seen to hold 1Mi.\n"
        "\n"
        'warning: "tmp" of Deployment team/web holds 12Gi, and would get only 10Gi, from its default size.\n'
        "         Raise that to 32Gi, or keep the volume from adoption.\n"
        'warning: "tmp" of Pod team/db holds 2.5Gi, and would get only 2Gi, from its sizeLimit. Raise that to\n'
        "         8Gi, or keep the volume from adoption.\n"
        "\n"
        "Next:\n"
        "  helm install bulkhead deploy/chart -n kube-system --set image.repository=REGISTRY/bulkhead"
        " --kube-context=prod\n"
        "  kubectl annotate namespace team --overwrite bulkhead.csi/default-size=32Gi --context=prod\n"
        "  kubectl annotate namespace team --overwrite bulkhead.csi/keep-emptydir=tmp --context=prod\n"
        "  kubectl label namespace team bulkhead.csi/adopt=all --context=prod\n"
        "  kubectl bulkhead volumes -n team --context=prod\n"
    )
    assert done.err == "note: Bulkhead is not installed, so verdicts follow the chart's defaults\n"


def test_the_releases_values_and_the_namespace_decide_and_only_what_is_left_to_do_is_offered(run, cluster, install):
    install(adopt={"enabled": True, "defaultSize": "2Gi", "keepVolumes": ["logs"]})
    namespace(cluster)["labels"] = {ADOPT: "all"}
    cluster.add(pod("web1", {"tmp": empty_dir(), "logs": empty_dir()}, **WEB))
    found = run("audit", "-ojson").json()
    assert [(it["volume"], it["adoption"], it["sizeBytes"]) for it in found["emptyDirs"]] == [
        ("logs", "no", None),
        ("tmp", "yes", 2 * GIB),
    ]
    assert found["next"] == ["kubectl -n team rollout restart deployment/web", "kubectl bulkhead volumes -n team"]


def test_it_says_that_a_restart_erases_a_statefulsets_data_before_it_offers_one(run, cluster):
    cluster.add(pod("db0", ownerReferences=owner("StatefulSet", "db")))
    hold(cluster, "a", db0=GIB)
    before, _, _ = run("audit").out.partition("  kubectl -n team rollout restart statefulset/db\n")
    assert 'Restarting StatefulSet team/db erases the data in its emptyDir "tmp" (1Gi now)' in before
    assert before.endswith("erases what their emptyDirs hold.\n")
    assert "erases the data" in run("audit", "-ojson").json()["warnings"][0]


def test_a_release_with_adoption_off_gets_the_upgrade_first(run, cluster, install):
    install(**NOT_ADOPTING)
    cluster.add(pod())
    assert run("audit", "-ojson").json()["next"][0] == (
        "helm upgrade bulkhead deploy/chart -n storage --reuse-values --set adopt.enabled=true"
    )


def test_a_volume_above_max_size_is_kept_beside_those_that_already_are(run, cluster):
    namespace(cluster)["annotations"] = {MAX_SIZE: "1Gi", KEEP: "Logs; $(reboot)"}
    cluster.add(pod())
    hold(cluster, "a", app=2 * GIB)
    assert run("audit", "-ojson").json()["next"][1].endswith(f"--overwrite {KEEP}=logs,reboot,tmp")


def test_a_driver_that_watches_gives_peaks_and_needs_no_right_on_nodes(run, cluster, install):
    names = {"namespace": "team", "pod": "plain", "podUid": "1", "volume": "tmp", "medium": "Disk"}
    plain = names | {"usedBytes": MIB, "inodesUsed": 1, "peakBytes": 11 * GIB}
    adopted = volume_report("adopted", GIB, 12 * GIB, volume="tmp", peakBytes=3 * GIB)
    cluster.add_node("a", install(**ADOPTING, metrics={"emptyDirs": True}), [adopted], emptyDirs=[plain])
    cluster.add(pod("plain"), as_adopted(Case("", pod("adopted"), TMP)))
    cluster.denied = {"get nodes/proxy"}
    done = run("audit")
    assert done.rows == [
        ["pod/adopted", "tmp", "-", "1Gi", "8Gi", "12Gi", "adopted"],
        ["pod/plain", "tmp", "-", "1Mi", "32Gi", "!10Gi", "if", "labelled"],
    ]
    assert "has held 11Gi" in done.out
    assert not done.err


def test_workloads_without_a_pod_are_judged_by_their_templates(run, cluster):
    def workload(kind, name, **spec):
        template = {"template": {"spec": pod(node=None)["spec"]}}
        spec |= {"jobTemplate": {"spec": template}} if kind == "CronJob" else template
        return {"kind": kind, "metadata": {"name": name, "namespace": "team"}, "spec": spec}

    cluster.add(workload("CronJob", "yearly"), workload("CronJob", "hourly"), workload("StatefulSet", "db", replicas=0))
    cluster.add(workload("Deployment", "web", replicas=1), pod("web1", **WEB))
    cluster.add(pod("done", phase="Succeeded", ownerReferences=owner("Job", "hourly-29000000")))
    cluster.add(pod("once", ownerReferences=owner("Job", "backup-20260101")))
    assert [(it["kind"], it["workload"], it["pods"]) for it in run("audit", "-ojson").json()["emptyDirs"]] == [
        ("CronJob", "hourly", 1),
        ("CronJob", "yearly", 0),
        ("Deployment", "web", 1),
        ("Job", "backup-20260101", 1),
        ("StatefulSet", "db", 0),
    ]
    assert len(run("audit", "-l", "app=web").rows) == 1


@pytest.mark.parametrize("right", ["get csidrivers", "get namespaces", "list cronjobs", "get nodes/proxy"])
def test_it_goes_on_without_a_right_and_names_it(run, cluster, right):
    cluster.add(pod())
    cluster.denied = {right}
    done = run("audit")
    assert (done.status, len(done.rows)) == (0, 1)
    assert f"you lack the right to {right}" in done.err


def test_a_silent_kubelet_is_named_and_costs_only_its_own_figures(run, cluster):
    cluster.add(pod("near"), pod("far", node="b"))
    hold(cluster, "a", near=MIB)
    cluster.summaries["b"] = SILENT
    done = run("audit", "--request-timeout=0.3")
    assert [row[3] for row in done.rows] == ["-", "1Mi"]
    assert "node b: no answer" in done.err


def test_many_namespaces_get_commands_for_the_first_few(run, cluster):
    cluster.add(*(pod(namespace=f"team-{number}") for number in range(7)), pod("more", namespace="team-6"))
    out = run("audit", "-A").out
    assert out.count("kubectl label") == 5
    assert "(-n gives 2 more)" in out
    assert "label namespace team-6" in out


def test_an_owners_name_neither_acts_on_the_terminal_nor_escapes_a_command(run, cluster):
    name = f"x; touch y {HOSTILE}" + "z" * 200
    volumes = {"v" * 63: empty_dir("1023Mi"), "huge": empty_dir("7Ei"), "shm": empty_dir(medium="Memory")}
    cluster.add(pod("app", volumes, namespace="n" * 63, ownerReferences=owner("StatefulSet", name)))
    out = run("audit", "-A").out
    assert is_inert(out)
    assert max(map(len, out.partition("Next:")[0].splitlines())) <= 100
    (restart,) = (line for line in out.splitlines() if "rollout" in line)
    assert len(shlex.split(restart)) == 6
