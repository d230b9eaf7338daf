"""What programs and manifests could use in each release still works."""

import argparse
import functools
import importlib
import json
import subprocess
import sys

import pytest
import yaml

from bulkhead.cli.main import build_parser
from bulkhead.model import FsType, Kind, Spec, Volume
from tests.support import surface
from tests.support.chart import render
from tests.support.driver import clean_environment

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
}
# Each has its upgrade step in CHANGELOG.md.
CHANGED_DEFAULTS = {"min-free": ("Fraction(3, 20)", "Fraction(4, 25)")}
READ_FLAGS = """if True:
    import json, sys
    from bulkhead.cli import main, options
    arguments = main.build_parser().parse_args(sys.argv[2:])
    options.fill_in(arguments, json.loads(sys.argv[1]))
    print(json.dumps({flag.name: repr(getattr(arguments, flag.attribute)) for flag in arguments.flags}))"""


def current_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], env=clean_environment(), text=True)


def takes_the_same_calls(old, new):
    """The old parameters are all there, the positional ones in their places, and any new one is optional."""
    positional = [each[:2] for each in old if each[1].startswith("POSITIONAL")]
    required = {name for name, _, is_required in old if is_required}
    return (
        [each[:2] for each in new[: len(positional)]] == positional
        and {each[0] for each in old} <= {each[0] for each in new}
        and all(name in required for name, _, is_required in new if is_required)
    )


def test_every_import_path_and_public_name_of_the_first_release_works_with_its_signature(releases):
    modules = json.loads(releases("0.1.0").python(surface.__file__))
    assert sum(map(len, modules.values())) > 700
    broken = []
    for module_name, names in modules.items():
        module = importlib.import_module(module_name)
        for name, old in names.items():
            try:
                new = surface.parameters(functools.reduce(getattr, name.split("."), module))
            except AttributeError as error:
                broken.append(f"{module_name}:{name}: {error}")
                continue
            if old is not None and (new is None or not takes_the_same_calls(old, new)):
                broken.append(f"{module_name}:{name} took {old}, and now takes {new}")
    assert broken == []


def test_each_form_of_import_works_and_the_driver_loads_no_old_name():
    script = """if True:
        import sys, bulkhead.cli.serve
        assert "bulkhead.cli.legacy" not in sys.modules
        import bulkhead.media.images
        from bulkhead.media import ext4
        from bulkhead.volumes.turnstile import *
        from bulkhead.volumes.quantity import *
        print(bulkhead.media.images.occupied("/missing"), ext4.Ext4.name, Turnstile.__name__, format_bytes(1024))"""
    assert current_python("-c", script) == "0 ext4 Throttle 1Ki\n"
    with pytest.raises(ImportError):
        from bulkhead.media import never_there  # noqa: F401


def test_the_old_classes_still_work_together(tmp_path):
    from bulkhead.volumes.housekeeping import Housekeeping

    from bulkhead.cli import volumes
    from bulkhead.volumes.budget import Limits
    from bulkhead.volumes.manager import VolumeManager
    from bulkhead.volumes.store import Entry, Store

    store, volume = Store(tmp_path), Volume("half made", Kind.CLAIM, Spec(FsType.TMPFS, 4096, 16), "", 4096)
    begun = store.begin(volume)
    assert (begun.may_have_image, begun.image_bytes, begun.home.staging.name) == (False, 0, "staging")
    store.commit(Entry(Kind.CLAIM, begun.home, volume, True), volume)
    manager = VolumeManager(tmp_path, None, Limits())
    housekeeping = Housekeeping(manager.recovery, manager.loops)
    housekeeping.start()
    housekeeping.stop()
    assert manager.gauge.volumes() == [volume]
    assert volumes.run(argparse.Namespace(data_dir=tmp_path, kubelet_dir=None, output="json")) == 0


@pytest.mark.parametrize("command", ["serve", "doctor", "volumes"])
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
        assert old.items() <= json.loads(current_python("-c", READ_FLAGS, *arguments)).items()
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
    for values in (defaults, changed):
        old, new = (render(values, "--kube-version=1.36.0", **where) for where in ({"chart": chart}, {}))
        assert {(each["kind"], each["metadata"]["name"]) for each in old} <= {
            (each["kind"], each["metadata"]["name"]) for each in new
        }
        old_driver, new_driver = (
            each.one("DaemonSet")["spec"]["template"]["spec"]["containers"][0] for each in (old, new)
        )
        assert old_driver["env"] == new_driver["env"]


def test_every_alert_of_the_rendered_chart_keeps_its_name_and_labels(released):
    def alerts(**where):
        (group,) = render({"metrics": {"alerts": {"enabled": True}}}, **where).one("PrometheusRule")["spec"]["groups"]
        return {rule["alert"]: rule["labels"] for rule in group["rules"]}

    assert len(old := alerts(chart=released.source / "deploy/chart")) >= 5
    assert old.items() <= alerts().items()
