"""The plugin runs in the test's process, against a stand-in that has the real chart's manifests."""

import contextlib
import copy
import functools
import json
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from bulkhead.kubectl import main
from tests.support.chart import render
from tests.support.stand_in import StandIn


@dataclass
class Done:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        """The words of each line of the table, without its heading."""
        return [line.split() for line in self.out.partition("\n\n")[0].splitlines()[1:]]


@pytest.fixture
def cluster(monkeypatch):
    """It takes the place of kubectl's proxy too. `test_login.py` has the real one."""
    with tempfile.TemporaryDirectory() as directory, StandIn(socket := Path(directory, "api")) as cluster:
        monkeypatch.setattr(main, "kubectl_proxy", lambda login: contextlib.nullcontext(socket))
        monkeypatch.setattr(main, "context_namespace", lambda login: "team")
        cluster.add({"kind": "Namespace", "metadata": {"name": "team", "labels": {}, "annotations": {}}})
        yield cluster


@functools.cache
def _rendered(values):
    return render(json.loads(values), "--kube-version=1.36.0")


@pytest.fixture
def install(cluster):
    """Installs the chart with those values, and returns its DaemonSet."""

    def install(**values):
        manifests = copy.deepcopy(_rendered(json.dumps(values, sort_keys=True)))
        cluster.add(*manifests)
        return manifests.one("DaemonSet")

    return install


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        try:
            status = main.main(arguments)
        except SystemExit as exit:
            status = exit.code
        return Done(status, *capsys.readouterr())

    return run
