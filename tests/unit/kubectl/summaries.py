"""Kubelet's summary, and the driver's report of a layer."""

from datetime import UTC, datetime, timedelta

from bulkhead.model import GIB

DISK = 100 * GIB


def stamp(seconds):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def figure(used, at=600, capacity=DISK, **more):
    return {"time": stamp(at), "usedBytes": used, "capacityBytes": capacity} | more


def pod_stats(name, *, layer=0, logs=0, dirs=None, uncounted=(), namespace="team", at=600):
    """It started at second 0. `dirs` has the bytes, or the figure, of each emptyDir that is in its total."""
    counted = [(it if isinstance(it, dict) else figure(it, at)) | {"name": key} for key, it in (dirs or {}).items()]
    return {
        "podRef": {"namespace": namespace, "name": name, "uid": f"uid-{name}"},
        "startTime": stamp(0),
        "containers": [{"name": "main", "startTime": stamp(0), "rootfs": figure(layer, at), "logs": figure(logs, at)}],
        "volume": [*counted, *uncounted],
        "ephemeral-storage": figure(layer + logs + sum(it["usedBytes"] for it in counted), at),
    }


def summary(*pods, used=50 * GIB, images=0, image_disk=None, at=600):
    """As with containerd, whose figure for the images includes the layers."""
    fs = figure(used, at, availableBytes=DISK - used)
    layers = sum(each["rootfs"]["usedBytes"] for pod in pods for each in pod["containers"])
    image_fs = fs | (image_disk or {}) | {"usedBytes": images + layers}
    return {"node": {"fs": fs, "runtime": {"imageFs": image_fs, "containerFs": image_fs}}, "pods": list(pods)}


def layer_report(pod, used, size=GIB, *, namespace="team", **more):
    names = {"namespace": namespace, "pod": pod, "podUid": f"uid-{pod}", "container": "main"}
    figures = {"sizeBytes": size, "usedBytes": used, "availableBytes": size - (used or 0), "peakBytes": used or 0}
    inodes = {"inodes": 1000, "inodesUsed": 10, "peakInodes": 10}
    return names | {"running": True, "fsType": "ext4"} | figures | inodes | more
