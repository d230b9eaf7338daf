"""What programs and manifests could use in each release still works."""

import itertools
import json

import pytest
import yaml

from bulkhead.cli import options
from bulkhead.cli.main import build_parser
from tests.support.chart import render
from tests.support.release import COMMITS, versions_since

# A value for each flag, none of them the default.
FLAGS = {
    "data-dir": "/data",
    "kubelet-dir": "/kubelet",
    "disk-budget": "12.5%",
    "memory-budget": "1Gi",
    "min-free": "5G",
    "max-volume-size": "2Ti",
    "default-disk-size": "1500000",
    "endpoint": "unix:///run/csi.sock",
    "node-id": "node-7",
    "driver-name": "fast.csi",
    "metrics-address": "[::1]:9000",
    "kubeconfig": "/kubeconfig",
    "eviction": "enforce",
    "kubelet-ca-file": "/ca.crt",
    "kubelet-insecure-tls": "true",
    "advertise-capacity": "true",
    "controller": "true",
    "log-level": "debug",
    "pods-cgroup": "/sys/fs/cgroup/pods",
    "allow-unreserved": "true",
    "set-aside": "10%",
    "allow-growth": "true",
    "watch-emptydirs": "true",
    "adopt-min-free": "7%",
    "adopt-settings": '{"defaultSize": "2Gi", "headroom": "50%", "keepVolumes": ["a"], "attributes": {"mode": "0700"}}',
    "kubelet-threshold": "12%",
    "bound-layers": "true",
    "nri-socket": "/nri.sock",
    "containerd-socket": "/containerd.sock",
    "containerd-root": "/containerd",
    "remove-startup-taint": "true",
    "helm-release": "storage/fast/7",
}
# Each has its upgrade step in CHANGELOG.md.
GONE = {"bulkhead-keep-adopted"}  # the changelog has its upgrade step
CHANGED_DEFAULTS = {"min-free": ("Fraction(3, 20)", "Fraction(4, 25)")}
# Runs in a release, and so uses that release's Python names.
READ_FLAGS = """if True:
    import json, sys
    from bulkhead.cli import main, options
    arguments = main.build_parser().parse_args(sys.argv[2:])
    if hasattr(options, "read_flags"):
        values = options.read_flags(arguments, json.loads(sys.argv[1]))
    else:  # before 0.3.0
        options.fill_in(arguments, json.loads(sys.argv[1]))
        values = vars(arguments)
    print(json.dumps({flag.name: repr(values[flag.attribute]) for flag in arguments.flags}))"""


def read_flags(environment, *arguments):
    """What `READ_FLAGS` prints, from this release."""
    parsed = build_parser().parse_args(arguments)
    values = options.read_flags(parsed, json.loads(environment))
    return {flag.name: repr(values[flag.attribute]) for flag in parsed.flags}


@pytest.mark.parametrize(
    ("released", "command"),
    [
        *itertools.product(COMMITS, ["serve", "doctor", "volumes"]),
        *itertools.product(versions_since("0.3.0"), ["check-uninstall"]),
    ],
    indirect=["released"],
)
def test_every_flag_and_variable_gives_the_value_and_has_the_default_that_it_had(released, command):
    names = json.loads(released.python("-c", READ_FLAGS, "{}", command))
    variables = {f"BULKHEAD_{name.upper().replace('-', '_')}": FLAGS[name] for name in names}
    for arguments in (
        ["{}", command],
        ["{}", command, *(f"--{name}={FLAGS[name]}" for name in names)],
        [json.dumps(variables), command],
        [json.dumps({"CSI_ENDPOINT": FLAGS["endpoint"]}), command],
    ):
        old = json.loads(released.python("-c", READ_FLAGS, *arguments))
        old |= {name: new for name, (was, new) in CHANGED_DEFAULTS.items() if old.get(name) == was}
        assert old.items() <= read_flags(*arguments).items()
    assert build_parser().parse_args(["volumes", "-o", "json"]).output == "json"


def test_every_chart_value_is_accepted_and_gives_the_driver_the_same_settings(released):
    chart = released.source / "deploy/chart"
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    changed = json.loads(json.dumps(defaults).replace("false", "true")) | {
        "driverName": "fast.csi",
        "kubeletDir": "/kubelet",
        "dataDir": "/data",
        "diskBudget": "10%",
        "memoryBudget": "1Gi",
        "minFree": "5G",
        "maxVolumeSize": "2Ti",
        "defaultDiskSize": "2Mi",
        "eviction": "enforce",
        "logLevel": "debug",
    }
    if "setAside" in defaults:
        changed["setAside"] = "10%"
    if "layers" in defaults:  # these came with 0.3.0
        changed["adopt"] |= {"defaultSize": "1Gi", "headroom": "50%", "minFree": "7%", "keepVolumes": ["logs"]}
        changed["adopt"] |= {"attributes": {"mode": "0700"}, "runtimeClasses": ["runc"]}
        changed["layers"] |= {
            "containerdSocket": "/k3s/c.sock",
            "containerdRoot": "/k3s/root",
            "nriSocket": "/k3s/n.sock",
        }
        changed["metrics"]["kubeletThreshold"] = "12%"
        changed["uninstallCheck"]["enabled"] = True
    for values in (defaults, changed):
        old, new = (render(values, "--kube-version=1.36.0", **where) for where in ({"chart": chart}, {}))
        assert {(each["kind"], each["metadata"]["name"]) for each in old if each["metadata"]["name"] not in GONE} <= {
            (each["kind"], each["metadata"]["name"]) for each in new
        }
        old_driver, new_driver = (
            each.one("DaemonSet")["spec"]["template"]["spec"]["containers"][0] for each in (old, new)
        )
        added = set() if released.version in versions_since("0.3.0") else {"BULKHEAD_ADOPT_SETTINGS"}
        assert old_driver["env"] == [each for each in new_driver["env"] if each["name"] not in added]


def test_every_alert_of_the_rendered_chart_keeps_its_name_and_labels(released):
    def alerts(**where):
        (group,) = render({"metrics": {"alerts": {"enabled": True}}}, **where).one("PrometheusRule")["spec"]["groups"]
        return {rule["alert"]: rule["labels"] for rule in group["rules"]}

    assert len(old := alerts(chart=released.source / "deploy/chart")) >= 5
    assert old.items() <= alerts().items()
