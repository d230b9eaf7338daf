"""Other people's webhooks and policies, which change a pod as a service mesh or a platform does."""

import base64
import json
import subprocess
import sys
from contextlib import contextmanager

from tests.cluster.harness import webhook_server
from tests.cluster.harness.admission import admitted
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import pod_manifest

GROUP = "admissionregistration.k8s.io"
LABEL = "bulkhead-test/injector"
NEW_PODS = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]
# The API server draws the order of policies at random. With this many, some run before the chart's and some after.
POLICIES = [f"policy-{number}" for number in range(16)]


def injected_by(injector, manifest):
    return _with(manifest, "labels", {LABEL: injector})


def patched(manifest, changes, *, reinvoked=False):
    """The pod, marked so that the webhook adds each `{path: value}`. One that is `reinvoked` also has the last word."""
    patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
    marked = injected_by("reinvoked-webhook" if reinvoked else "webhook", manifest)
    return _with(marked, "annotations", {webhook_server.PATCH: json.dumps(patch)})


@contextmanager
def patching_webhook(lab, namespace):
    """It runs on the node, for the pods that `patched` marks."""
    certificate = lab.directory / "tls.crt"
    argv = [*lab.network, sys.executable, webhook_server.__file__, certificate, lab.directory / "tls.key"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        webhook = {
            "name": "patch.bulkhead.test",
            "clientConfig": {
                "url": f"https://127.0.0.1:{int(server.stdout.readline())}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
            "rules": NEW_PODS,
            "objectSelector": {"matchLabels": {LABEL: "webhook"}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        selector = {"matchLabels": {LABEL: "reinvoked-webhook"}}
        again = webhook | {"name": "again.bulkhead.test", "objectSelector": selector, "reinvocationPolicy": "IfNeeded"}
        probe = patched(pod_manifest("probe"), {"/spec/hostname": "patched"})
        with _applied(
            namespace.cluster, _object("v1", "MutatingWebhookConfiguration", "patch", webhooks=[webhook, again])
        ):
            eventually(lambda: "hostname" in admitted(namespace, probe)["spec"], "the webhook", interval=0.1)
            yield


@contextmanager
def volume_policies(namespace, volumes):
    """Each of POLICIES gives the pods that `injected_by` marks for it those volumes, in place of none."""
    version = namespace.cluster.kubectl("get", "mutatingadmissionpolicies", "--output=json").stdout
    version = json.loads(version)["items"][0]["apiVersion"].removeprefix(f"{GROUP}/")
    expression = f"[JSONPatch{{op: 'add', path: '/spec/volumes', value: {_cel(volumes)}}}]"
    objects = []
    for name in POLICIES:
        spec = {
            "matchConstraints": {"resourceRules": NEW_PODS, "objectSelector": {"matchLabels": {LABEL: name}}},
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
        }
        binding = {"policyName": f"bulkhead-test-{name}"}
        objects.append(_object(version, "MutatingAdmissionPolicy", name, spec=spec))
        objects.append(_object(version, "MutatingAdmissionPolicyBinding", name, spec=binding))

    def in_force():
        return all("volumes" in admitted(namespace, injected_by(name, pod_manifest("a")))["spec"] for name in POLICIES)

    with _applied(namespace.cluster, *objects):
        eventually(in_force, "the policies", interval=0.1)
        yield


def _cel(value):
    """CEL takes a literal of mixed types only if each part is marked as dynamic."""
    if isinstance(value, dict):
        return "dyn({" + ", ".join(f"{json.dumps(key)}: {_cel(part)}" for key, part in value.items()) + "})"
    return f"dyn([{', '.join(map(_cel, value))}])" if isinstance(value, list) else f"dyn({json.dumps(value)})"


def _object(version, kind, name, **fields):
    return {"apiVersion": f"{GROUP}/{version}", "kind": kind, "metadata": {"name": f"bulkhead-test-{name}"}, **fields}


@contextmanager
def _applied(cluster, *objects):
    try:
        cluster.apply(*objects)
        yield
    finally:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        cluster.kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", stdin=listed)


def _with(manifest, field, more):
    metadata = manifest["metadata"]
    return manifest | {"metadata": metadata | {field: metadata.get(field, {}) | more}}
