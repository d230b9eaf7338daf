"""The chart's PrometheusRule under `promtool test rules`. Series have one sample a minute."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.chart import render
from tests.support.needs import need

VOLUME = {"namespace": "ci", "pod": "build", "volume": "scratch", "medium": "Disk"}
LAYER = {"namespace": "ci", "pod": "build", "container": "main"}
NODE = {"node": "worker-1"}
CALLS = "bulkhead_call_duration_seconds_count"
EVERY_TWO_MINUTES = " ".join(str(minute // 2) for minute in range(31))


def volume_bytes(used):
    return [("bulkhead_volume_used_bytes", VOLUME, used), ("bulkhead_volume_capacity_bytes", VOLUME, "100x30")]


def volume_inodes(used):
    return [("bulkhead_volume_inodes_used", VOLUME, used), ("bulkhead_volume_inodes", VOLUME, "100x30")]


def full_layer(running):
    figures = {"used_bytes": "95x30", "capacity_bytes": "200x30", "limit_bytes": "100x30", "running": running}
    return [(f"bulkhead_layer_{name}", LAYER, values) for name, values in figures.items()]


def budget(reserved, total="100x30"):
    return [("bulkhead_disk_reserved_bytes", NODE, reserved), ("bulkhead_disk_budget_bytes", NODE, total)]


def disk(free):
    return [("bulkhead_disk_free_bytes", NODE, free), ("bulkhead_disk_min_free_bytes", NODE, "10240x30")]


def calls(code, counts=EVERY_TWO_MINUTES, method="NodePublishVolume"):
    return [(CALLS, NODE | {"method": method, "code": code}, counts)]


def target(job, up, answers=None):
    """A scrape target, and the series that every driver's answer holds."""
    labels = NODE | {"job": job, "instance": "10.0.0.1:9809"}
    return [("up", labels, up), *([("bulkhead_volumes_unreadable", labels, answers)] if answers else [])]


def until_eviction(values):
    return [("bulkhead_node_disk_until_eviction_bytes", NODE | {"disk": "kubelet"}, values)]


def cluster_state(driver_ready="0x30", node_ready="1x30", cordoned="0x30", taint="example.com/gpu", owner="bulkhead"):
    """As kube-state-metrics exports it."""
    pod = {"namespace": "kube-system", "pod": "driver-x"}
    return [
        ("kube_pod_info", pod | NODE | {"created_by_kind": "DaemonSet", "created_by_name": owner}, "1x30"),
        ("kube_pod_status_ready", pod | {"condition": "true"}, driver_ready),
        ("kube_node_status_condition", NODE | {"condition": "Ready", "status": "true"}, node_ready),
        ("kube_node_spec_unschedulable", NODE, cordoned),
        ("kube_node_spec_taint", NODE | {"key": taint, "effect": "NoSchedule"}, "1x30"),
    ]


FIRING = {
    "BulkheadNodeDiskFillingUp": (
        until_eviction("700-10x30"),
        NODE | {"disk": "kubelet"},
        "At this rate, kubelet on worker-1 evicts pods for want of disk within the hour.",
    ),
    "BulkheadNodeWithoutDriver": (cluster_state(), NODE, "Node worker-1 takes pods while its driver is down."),
    "BulkheadLayerNearlyFull": (
        full_layer("1x30"),
        LAYER,
        "The writable layer of container main of ci/build is 95% full.",
    ),
    "BulkheadLayerNotBounded": (
        [("bulkhead_layer_unbounded", LAYER, "1x30")],
        LAYER,
        "Container main of ci/build can fill its node's disk.",
    ),
    "BulkheadVolumeAbnormal": (
        [("bulkhead_volume_abnormal", VOLUME, "0x10 1x19")],
        VOLUME,
        "Volume scratch of ci/build is abnormal.",
    ),
    "BulkheadDriverUnreachable": (
        target("kube-system/bulkhead", "0x30"),
        NODE | {"job": "kube-system/bulkhead", "instance": "10.0.0.1:9809"},
        "The driver on worker-1 cannot be scraped.",
    ),
    "BulkheadDataDirUnreadable": (
        [("bulkhead_volumes_unreadable", NODE, "0x30"), ("bulkhead_disk_free_bytes", NODE, "99x5 stale")],
        NODE,
        "The driver on worker-1 cannot read its data dir's disk.",
    ),
    "BulkheadVolumeHeld": (
        [("bulkhead_volumes_held", NODE, "1x30")],
        NODE,
        "Volumes of pods that have ended are still in use on worker-1.",
    ),
    "BulkheadNodeShortOfRoom": (
        [("bulkhead_volumes_short_of_room", NODE, "0x10 2x19")],
        NODE,
        "Writes to unreserved volumes fail on worker-1, whose disk is at its floor.",
    ),
    "BulkheadVolumeNearlyFull": (volume_bytes("95x30"), VOLUME, "Volume scratch of ci/build is 95% full."),
    "BulkheadVolumeNearlyOutOfInodes": (
        volume_inodes("99x30"),
        VOLUME,
        "Volume scratch of ci/build has used 99% of its inodes.",
    ),
    "BulkheadDiskBudgetNearlySpent": (budget("91x30"), NODE, "Volumes hold 91% of the disk budget on worker-1."),
    "BulkheadDiskNearFloor": (disk("11264x30"), NODE, "Only 11kiB of the disk is free on worker-1."),
    "BulkheadPublishesFailing": (
        calls("RESOURCE_EXHAUSTED"),
        NODE | {"code": "RESOURCE_EXHAUSTED"},
        "Publishes keep failing with RESOURCE_EXHAUSTED on worker-1.",
    ),
}

QUIET = {
    "a disk that fills in two hours": until_eviction("1500-10x30"),
    "a disk that is near the threshold and steady": until_eviction("5x30"),
    "one large volume or image": until_eviction("1000x12 100x17"),
    "a job that writes for a minute and cleans up": until_eviction("1000x12 600 200 1000x15"),
    "a node with its driver": cluster_state(driver_ready="1x30"),
    "a driver that is upgraded": cluster_state(driver_ready="1x10 0x1 1x17"),
    "a new node that still has the start-up taint": cluster_state(taint="bulkhead.csi/agent-not-ready"),
    "a cordoned node without its driver": cluster_state(cordoned="1x30"),
    "a node that is down": cluster_state(node_ready="0x30"),
    "another DaemonSet that is down": cluster_state(owner="fluent-bit"),
    "an init container that ended with a full layer": full_layer("1x2 0x27"),
    "a runaway that deletes its file": [("bulkhead_volumes_short_of_room", NODE, "0x10 1 0x18")],
    "a disk at its floor with room set aside": [*disk("10240x30"), ("bulkhead_disk_set_aside_bytes", NODE, "4096x30")],
    "a volume that is held for a moment": [("bulkhead_volumes_held", NODE, "0x10 1x5 0x13")],
    "a volume that hangs for a moment": [("bulkhead_volume_abnormal", VOLUME, "0x10 1 0x18")],
    "a driver that restarts": target("bulkhead", "1x10 0x2 1x17"),
    "another program that is down": target("pods", "0x30"),
    "a disk that can be read": [("bulkhead_volumes_unreadable", NODE, "1x30"), *disk("12288x30")],
    "a volume with room": volume_bytes("90x30") + volume_inodes("90x30"),
    "a volume that is full for three minutes": volume_bytes("10x10 100x2 10x17"),
    "a budget with room": budget("90x30"),
    "a node that offers no disk": budget("0x30", total="0x30"),
    "a disk well above the floor": disk("12288x30"),
    "publishes that succeed": calls("OK"),
    "a pod with a bad attribute": calls("INVALID_ARGUMENT"),
    "one failed publish": calls("UNAVAILABLE", "0x5 1x24"),
    "failures of another call": calls("NOT_FOUND", method="NodeGetVolumeStats"),
}


@pytest.fixture(scope="module")
def rule_file():
    need(shutil.which("promtool"), "promtool is not on PATH")
    return render({"metrics": {"alerts": {"enabled": True}}}).one("PrometheusRule")["spec"]


@pytest.fixture(scope="module")
def rules(rule_file):
    return {rule["alert"]: rule for group in rule_file["groups"] for rule in group["rules"]}


@pytest.fixture
def promtool(rule_file, tmp_path):
    def check(series, **expectations):
        inputs = [
            {"series": name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}", "values": values}
            for name, labels, values in series
        ]
        case = {"interval": "1m", "input_series": inputs, **expectations}
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule_file))
        (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [case]}))
        return subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=tmp_path, capture_output=True, text=True)

    return check


def test_every_alert_has_a_case(rules):
    assert rules.keys() == FIRING.keys()


@pytest.mark.parametrize("alert", FIRING)
def test_an_alert_fires_and_says_where(promtool, rules, alert):
    series, labels, summary = FIRING[alert]
    description = re.sub(
        r"{{ \$labels\.(\w+) }}", lambda name: labels[name[1]], rules[alert]["annotations"]["description"]
    )
    expected = {
        "exp_labels": labels | {"severity": "warning"},
        "exp_annotations": {"summary": summary, "description": description},
    }
    done = promtool(series, alert_rule_test=[{"eval_time": "20m", "alertname": alert, "exp_alerts": [expected]}])
    assert done.returncode == 0, done.stderr


def test_a_driver_that_stops_answering_is_noticed_in_a_job_of_any_name(promtool):
    firing = 'count(ALERTS{alertname="BulkheadDriverUnreachable", alertstate="firing"})'
    one = {"eval_time": "20m", "expr": firing, "exp_samples": [{"labels": "{}", "value": 1}]}
    done = promtool(target("pods", "1x5 0x24", answers="0x5 stale"), promql_expr_test=[one])
    assert done.returncode == 0, done.stderr


def test_an_adopted_volume_is_nearly_full_at_its_limit_and_not_at_its_ceiling(promtool):
    firing = 'count(ALERTS{alertname="BulkheadVolumeNearlyFull", alertstate="firing"})'
    one = {"eval_time": "20m", "expr": firing, "exp_samples": [{"labels": "{}", "value": 1}]}
    done = promtool([*volume_bytes("48x30"), ("bulkhead_volume_limit_bytes", VOLUME, "50x30")], promql_expr_test=[one])
    assert done.returncode == 0, done.stderr


def test_a_runaway_on_a_quiet_node_is_noticed_long_before_it_is_evicted(promtool):
    """It starts at minute 15, and would reach the threshold at minute 40."""
    firing = 'count(ALERTS{alertname="BulkheadNodeDiskFillingUp", alertstate="firing"})'
    one = {"eval_time": "25m", "expr": firing, "exp_samples": [{"labels": "{}", "value": 1}]}
    done = promtool(until_eviction("1000x14 1000-40x15"), promql_expr_test=[one])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_driver_pod_that_is_deleted_is_missed_unless_another_takes_its_place(promtool, is_replaced):
    info, ready, *node = cluster_state()
    series = [*node, *((name, labels, "1x5 stale") for name, labels, _ in (info, ready))]
    if is_replaced:
        series += [(name, labels | {"pod": "driver-y"}, "_x6 1x23") for name, labels, _ in (info, ready)]
    firing = 'count(ALERTS{alertname="BulkheadNodeWithoutDriver", alertstate="firing"}) or vector(0)'
    case = {"eval_time": "20m", "expr": firing, "exp_samples": [{"labels": "{}", "value": int(not is_replaced)}]}
    done = promtool(series, promql_expr_test=[case])
    assert done.returncode == 0, done.stderr


def test_no_alert_advises_growth_which_may_be_off_or_of_no_use(rules):
    assert [name for name, rule in rules.items() if "bulkhead grow" in rule["annotations"]["description"]] == []


@pytest.mark.parametrize("situation", QUIET)
def test_no_alert_ever_fires_for(promtool, situation):
    never = {"eval_time": "30m", "expr": 'count_over_time(ALERTS{alertstate="firing"}[31m])', "exp_samples": []}
    done = promtool(QUIET[situation], promql_expr_test=[never])
    assert done.returncode == 0, done.stderr
