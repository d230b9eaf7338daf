"""The plugin of each release that had one, and this one, answer the same command lines with the same JSON."""

import json

import pytest

from bulkhead.model import GIB, MIB
from tests.support.adoption import ADOPT, GATE, container, empty_dir, gate
from tests.support.release import since
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import ADOPTING, SCRATCH, pod
from tests.unit.kubectl.summaries import layer_report, pod_stats, summary

RUN_ON_A_SOCKET = """if True:
    import contextlib, pathlib, sys
    from bulkhead.kubectl import main
    main.kubectl_proxy = lambda login: contextlib.nullcontext(pathlib.Path(sys.argv[1]))
    main.main(sys.argv[2:])"""
LIST_FLAGS = """if True:
    import json
    from bulkhead.kubectl import main
    (commands,) = main.build_parser()._subparsers._group_actions
    print(json.dumps({name: list(parser._option_string_actions) for name, parser in commands.choices.items()}))"""
LOGIN = "--context=c --kubeconfig=k --cluster=c --user=u --server=s --token=t --as=a --as-group=g"


def assert_has_all_of(old, new):
    if isinstance(old, dict):
        assert old.keys() <= new.keys()
        for key in old:
            assert_has_all_of(old[key], new[key])
    elif isinstance(old, list):
        for each, counterpart in zip(old, new, strict=True):
            assert_has_all_of(each, counterpart)
    else:
        assert old == new


def compare(released, run, cluster, command, field):
    arguments = [*command.split(), "--output=json"]
    old = json.loads(released.python("-c", RUN_ON_A_SOCKET, cluster.server_address, *arguments))
    assert old[field]
    assert_has_all_of(old, run(*arguments).json())


@since("0.2.0")
def test_every_command_still_has_its_flags(released, capsys):
    """This includes the flags that no comparison of the output can use, such as --watch."""
    exec(LIST_FLAGS, {})
    old, new = json.loads(released.python("-c", LIST_FLAGS)), json.loads(capsys.readouterr().out)
    assert "--timeout" in old["grow"]
    assert {(command, flag) for command in old for flag in old[command] if flag not in new.get(command, ())} == set()


@since("0.2.0")
@pytest.mark.parametrize(
    ("command", "field"),
    [
        (f"volumes -A --request-timeout=3s --driver-name=bulkhead.csi {LOGIN}", "volumes"),
        ("volumes --namespace=team --selector=app=app", "volumes"),
        ("audit --all-namespaces", "emptyDirs"),
        ("grow app scratch 1Gi -n team --timeout=1s", "result"),
        ("doctor app -n team", "findings"),
    ],
)
def test_every_flag_and_json_field_is_still_there(run, cluster, install, released, command, field):
    cluster.add_node("a", install(**ADOPTING, growth={"enabled": True}), [volume_report("app", GIB)])
    cluster.summaries["a"] = {"pods": []}
    cluster.add(
        pod("app", SCRATCH | {"tmp": empty_dir(), "shm": empty_dir("1Gi", medium="Memory")}, labels={"app": "app"})
    )
    compare(released, run, cluster, command, field)


@since("0.3.0")
@pytest.mark.parametrize(
    ("command", "field"),
    [
        ("top --interval=0 -A", "pods"),
        ("top a --interval=0 -n team --sort-by=size --limit=1", "nodes"),
        ("top --interval=0 -A --sum-by=namespace", "sums"),
        ("top --interval=0 -A --sum-by=app", "sums"),
        ("volumes -A", "layers"),
        ("audit -A", "layers"),
    ],
)
def test_so_are_those_of_top_and_of_layers(run, cluster, install, released, command, field):
    daemons = install(**ADOPTING, layers={"enabled": True})
    cluster.objects["namespaces"][0]["metadata"]["labels"] = {ADOPT: "whole-pod"}
    cluster.add_node("a", daemons, [volume_report("app", GIB)], layers=[layer_report("app", 5 * MIB, 2 * GIB)])
    volumes = SCRATCH | {"tmp": empty_dir("1Gi"), GATE: gate(adopt="whole-pod")}
    cluster.add(pod("app", volumes, labels={"app": "app"}, spec={"containers": [container("main", "1Gi")]}))
    cluster.add(pod("older", {}))
    measured = pod_stats("app", layer=5 * MIB, logs=2 * MIB, dirs={"tmp": 9 * MIB}), pod_stats("older", layer=3 * GIB)
    cluster.summaries["a"] = summary(*measured) | {"kubeletconfig": {"evictionHard": {"nodefs.available": "10%"}}}
    compare(released, run, cluster, command, field)
