"""Objects that hold a pod's template."""

from tests.cluster.harness.pods import pod_manifest

TEMPLATED = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"]
KINDS = ["Pod", *TEMPLATED]


def holding(kind, pod, *, running=True):
    """An object of that kind with the pod's name. Its pods have that name as their label `app`."""
    name = pod["metadata"]["name"]
    template = {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}
    job = {"suspend": not running, "template": template | {"spec": pod["spec"] | {"restartPolicy": "Never"}}}
    daemons = {"selector": {"matchLabels": {"app": name}}, "template": template}
    spec = {
        "Deployment": daemons | {"replicas": int(running)},
        "StatefulSet": daemons | {"replicas": int(running), "serviceName": name},
        "DaemonSet": daemons,
        "Job": job,
        "CronJob": {"schedule": "0 0 1 1 *", "suspend": not running, "jobTemplate": {"spec": job}},
    }[kind]
    group = "batch" if kind.endswith("Job") else "apps"
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def workload(kind, source):
    """An object `app` of that kind that never runs a pod."""
    pod = pod_manifest("app", {"scratch": source}, nodeSelector={"bulkhead-test/no-node": "has-this"})
    return pod if kind == "Pod" else holding(kind, pod, running=False)
