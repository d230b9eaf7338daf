"""The Kyverno policy of deploy/examples, in Kyverno's own tool, on the cases that the chart's policy must meet."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.support.adoption import CASES, TMP, Case, as_adopted, pod
from tests.support.chart import DEPLOY
from tests.support.needs import need

POLICY = DEPLOY / "examples/kyverno-adopt.yaml"


def through_kyverno(directory, policy, cases):
    """Each case's object after the policy. One run takes them all, each in a namespace of its own."""
    need(shutil.which("kyverno"), "kyverno is not on PATH")
    namespaces, objects = [], []
    for number, case in enumerate(cases):
        name = f"case-{number}"
        namespaces.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **case.namespace}})
        objects.append(case.pod | {"metadata": case.pod["metadata"] | {"name": name, "namespace": name}})
    tool = {"apiVersion": "cli.kyverno.io/v1alpha1", "metadata": {"name": "cases"}}
    (directory / "values.yaml").write_text(json.dumps(tool | {"kind": "Values", "namespaces": namespaces}))
    (directory / "context.yaml").write_text(json.dumps(tool | {"kind": "Context", "spec": {"resources": namespaces}}))
    (directory / "objects.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    (directory / "out").mkdir()
    files = ["--resource=objects.yaml", "--values-file=values.yaml", "--context-file=context.yaml", "--output=out/"]
    done = subprocess.run(["kyverno", "apply", policy, *files], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "error: 0" in done.stdout

    def result(number, case):
        *_, found = filter(None, yaml.safe_load_all((directory / f"out/case-{number}-mutated.yaml").read_text()))
        del found["metadata"]["namespace"]
        return found | {"metadata": found["metadata"] | {"name": case.pod["metadata"]["name"]}}

    return [result(number, case) for number, case in enumerate(cases)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return dict(zip(map(str, CASES), through_kyverno(tmp_path_factory.mktemp("kyverno"), POLICY, CASES), strict=True))


def test_every_case_comes_out_as_with_the_charts_policy(results):
    assert results == {str(case): as_adopted(case) for case in CASES}


def test_an_adopted_pod_comes_out_of_a_second_run_unchanged(tmp_path):
    cases = [Case(case.name, as_adopted(case), {}, case.namespace) for case in CASES if case.expected][::5]
    assert through_kyverno(tmp_path, POLICY, cases) == [case.pod for case in cases]


def test_a_workloads_template_is_left_alone(tmp_path):
    template = {"metadata": {"labels": {"app": "app"}}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": {"app": "app"}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": spec}
    assert through_kyverno(tmp_path, POLICY, [Case("Deployment", deployment, {})]) == [deployment]


def test_the_policy_can_be_rendered_with_other_values(tmp_path):
    need(shutil.which("helm"), "helm is not on PATH")
    policy = tmp_path / "policy.yaml"
    policy.write_bytes(subprocess.check_output([DEPLOY / "render-kyverno", "--set=nodeSelector.pool=ci"]))
    inside, outside = Case("inside", pod(nodeSelector={"pool": "ci"}), TMP), Case("outside", pod(), {})
    adopted, left = through_kyverno(tmp_path, policy, [inside, outside])
    assert adopted == as_adopted(inside)
    assert (left["spec"], list(left["metadata"]["annotations"])) == (outside.pod["spec"], ["bulkhead.csi/not-adopted"])
