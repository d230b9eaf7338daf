"""The chart's PodMonitor, rules and dashboard, with a real Prometheus scraping the real driver."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually, run
from tests.cluster.harness.layers import LAYERS_VALUES, wait_until_whole_pod
from tests.cluster.harness.pods import inline, throwaway_namespace
from tests.support.adoption import ADOPT, empty_dir
from tests.support.chart import DEPLOY, render
from tests.support.needs import need

CHART_VALUES = LAYERS_VALUES

ADDRESS = "127.0.0.1:9090"  # in the lab's own network
META = "__meta_kubernetes_"
PANELS = json.loads((DEPLOY / "chart/files/dashboard.json").read_text())["panels"]
RULES = yaml.safe_load((DEPLOY / "chart/files/alerts.yaml").read_text())["groups"][0]["rules"]


def label_name(key):
    return "pod_label_" + re.sub(r"\W", "_", key)


def discovered(pod):
    """The targets that Kubernetes discovery makes of a pod. Debian builds Prometheus without it."""
    metadata = pod["metadata"]
    shared = {
        "namespace": metadata["namespace"],
        "pod_name": metadata["name"],
        "pod_node_name": pod["spec"]["nodeName"],
    }
    shared |= {label_name(key): text for key, text in metadata["labels"].items()}
    return [
        {
            "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
            "labels": {META + key: text for key, text in (shared | {"pod_container_port_name": port["name"]}).items()},
        }
        for container in pod["spec"]["containers"]
        for port in container.get("ports", [])
    ]


def scrape_config(monitor, pod):
    """The job that the Prometheus Operator derives from a PodMonitor, at a shorter interval."""
    (endpoint,) = monitor["podMetricsEndpoints"]
    keep = {label_name(key): text for key, text in monitor["selector"]["matchLabels"].items()}
    keep["pod_container_port_name"] = endpoint["port"]
    added = {"namespace": "namespace", "pod_name": "pod"}
    return {
        "job_name": "bulkhead",
        "scrape_interval": "1s",
        "honor_labels": endpoint.get("honorLabels", False),
        "static_configs": discovered(pod),
        "relabel_configs": [
            *({"action": "keep", "source_labels": [META + key], "regex": text} for key, text in keep.items()),
            *({"source_labels": [META + source], "target_label": label} for source, label in added.items()),
            *(
                {"action": rule["action"], "source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]}
                for rule in endpoint["relabelings"]
            ),
        ],
    }


@pytest.fixture(scope="module")
def pod(cluster, lab, driver):
    """With a neighbour whose image has a VOLUME that cannot be bounded, the namespace has every kind of series."""
    volumes = {"disk": inline(size="16Mi"), "memory": inline(size="16Mi", medium="Memory"), "v": empty_dir("16Mi")}
    limited = {"resources": {"limits": {"ephemeral-storage": "64Mi"}}}
    with throwaway_namespace(cluster, labels={ADOPT: "whole-pod"}) as namespace:
        wait_until_whole_pod(namespace)
        pod = namespace.create_pod("watched", volumes, container=limited)
        namespace.create_pod("unbounded", container={"image": lab.add_image("volumes")}, hostUsers=False).wait_running()
        pod.wait_running().fill("/disk")
        yield pod


@pytest.fixture(scope="module")
def query(lab, driver, tmp_path_factory):
    need(shutil.which("prometheus") and shutil.which("promtool"), "prometheus and promtool are not on PATH")
    monitor = render({"metrics": {"podMonitor": {"enabled": True}}}).one("PodMonitor")["spec"]
    directory = tmp_path_factory.mktemp("prometheus")
    config = {"scrape_configs": [scrape_config(monitor, driver.pod().get())]}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={ADDRESS}"]

    def samples(expression):
        argv = [*lab.network, "promtool", "query", "instant", "--format=json", f"http://{ADDRESS}", expression]
        return eventually(lambda: json.loads(run(*argv).stdout), f"data for {expression}", timeout=45)

    with subprocess.Popen([*lab.network, "prometheus", *flags], cwd=directory) as server:
        try:
            samples("up == 1")
            yield samples
        finally:
            server.terminate()


def test_series_keep_the_labels_of_the_volumes_pod_and_gain_the_node(cluster, query, pod):
    (sample,) = query(f'bulkhead_volume_capacity_bytes{{namespace="{pod.namespace}", volume="disk"}}')
    assert {"pod": "watched", "medium": "Disk", "node": cluster.node}.items() <= sample["metric"].items()
    assert float(sample["value"][1]) == 16 * MIB


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_has_data_and_the_labels_for_its_legend(query, pod, panel):
    for target in panel["targets"]:
        found = query(target["expr"].replace("$namespace", pod.namespace).replace("$__rate_interval", "1m"))
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0]["metric"].keys()


def test_the_rules_use_only_series_that_the_driver_exports(driver, pod):
    used = {name for rule in RULES for name in re.findall(r"bulkhead_\w+", rule["expr"])}
    assert used
    assert used <= {sample.name for sample in driver.scrape()}


def test_the_full_volume_alone_meets_the_condition_of_its_alert(query, pod):
    (rule,) = (rule for rule in RULES if rule["alert"] == "BulkheadVolumeNearlyFull")
    found = query(f'({rule["expr"]}) and {{namespace="{pod.namespace}"}}')
    assert [sample["metric"]["volume"] for sample in found] == ["disk"]
