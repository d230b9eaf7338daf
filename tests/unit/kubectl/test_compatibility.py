"""The plugin of each release that had one, and this one, answer the same command lines with the same JSON."""

import json

import pytest

from bulkhead.model import GIB
from tests.support.adoption import empty_dir
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import ADOPTING, SCRATCH, pod

RUN_ON_A_SOCKET = """if True:
    import contextlib, pathlib, sys
    from bulkhead.kubectl import main
    main.kubectl_proxy = lambda login: contextlib.nullcontext(pathlib.Path(sys.argv[1]))
    main.main(sys.argv[2:])"""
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
def test_every_flag_and_json_field_is_still_there(run, cluster, install, releases, command, field):
    cluster.add_node("a", install(**ADOPTING, growth={"enabled": True}), [volume_report("app", GIB)])
    cluster.summaries["a"] = {"pods": []}
    cluster.add(
        pod("app", SCRATCH | {"tmp": empty_dir(), "shm": empty_dir("1Gi", medium="Memory")}, labels={"app": "app"})
    )
    arguments = [*command.split(), "--output=json"]
    old = json.loads(releases("0.2.0").python("-c", RUN_ON_A_SOCKET, cluster.server_address, *arguments))
    assert old[field]
    assert_has_all_of(old, run(*arguments).json())
