"""Pods and namespaces as plain data, each with what adoption must make of it under the chart's default values."""

from dataclasses import dataclass, field

ADOPT = "bulkhead.csi/adopt"
DEFAULT_SIZE = "bulkhead.csi/default-size"
MAX_SIZE = "bulkhead.csi/max-size"
KEEP = "bulkhead.csi/keep-emptydir"
ADOPTED = "bulkhead.csi/adopted"
RECORD = "bulkhead.csi/was-emptydir"
GUARD = "bulkhead-csi-drain-guard"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"

IMAGE = "busybox:1.37"
ATTRIBUTES = {"reserve": "false", "nosuid": "false", "nodev": "false", "inodes": "max"}


@dataclass(frozen=True)
class Case:
    name: str
    pod: dict
    expected: dict  # the size of each volume that is adopted
    namespace: dict = field(default_factory=lambda: namespace())  # its labels and annotations
    guard_medium: str = ""

    def __str__(self):
        return self.name


def namespace(label="all", annotations=None):
    return {"labels": {ADOPT: label} if label else {}, "annotations": annotations or {}}


def empty_dir(limit=None, **more):
    return {"emptyDir": ({"sizeLimit": limit} if limit else {}) | more}


def container(name, storage_limit=None, **fields):
    resources = {"resources": {"limits": {"ephemeral-storage": storage_limit}}} if storage_limit else {}
    return {"name": name, "image": IMAGE, **resources, **fields}


def sidecar(name, storage_limit=None, **fields):
    return container(name, storage_limit, restartPolicy="Always", **fields)


def pod(volumes=None, metadata=None, **spec):
    """Unless told otherwise, it has one unsized volume `tmp`, and one container that mounts every volume."""
    volumes = {"tmp": empty_dir()} if volumes is None else volumes
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "app", **(metadata or {})},
        "spec": {
            "automountServiceAccountToken": False,
            "containers": [container("main", volumeMounts=mounts)],
            "volumes": [{"name": name, **source} for name, source in volumes.items()],
            **spec,
        },
    }


def requiring(*terms):
    """An affinity for nodes that meet every (key, operator, *values) of one of the terms."""

    def requirement(key, operator, *values):
        return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})

    listed = [{"matchExpressions": [requirement(*each) for each in term]} for term in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}}


def owned_by(kind):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    return {"ownerReferences": [owner]}


def mounting(name, propagation):
    mounts = [{"name": name, "mountPath": "/shared", "mountPropagation": propagation}]
    return {"volumeMounts": mounts, "securityContext": {"privileged": True}}


def sizes_in(admitted, driver="bulkhead.csi"):
    """The size of each of the driver's volumes in a pod."""
    own = [volume for volume in admitted["spec"].get("volumes", []) if volume.get("csi", {}).get("driver") == driver]
    return {volume["name"]: volume["csi"]["volumeAttributes"]["size"] for volume in own}


def as_adopted(case):
    """The case's pod as it must come out."""
    if not case.expected:
        return case.pod
    metadata, volumes, record = case.pod["metadata"], [], []
    for volume in case.pod["spec"]["volumes"]:
        if size := case.expected.get(name := volume["name"]):
            record.append(f"{name}={volume['emptyDir'].get('sizeLimit', 'unsized')}")
            volume = {"name": name, "csi": {"driver": "bulkhead.csi", "volumeAttributes": ATTRIBUTES | {"size": size}}}
        volumes.append(volume)
    if GUARD not in [volume["name"] for volume in volumes]:
        medium = {"medium": case.guard_medium} if case.guard_medium else {}
        volumes.append({"name": GUARD, **empty_dir("1Mi", **medium)})
    marks = {
        "labels": metadata.get("labels", {}) | {ADOPTED: "true"},
        "annotations": metadata.get("annotations", {}) | {RECORD: ",".join(record)},
    }
    return case.pod | {"metadata": metadata | marks, "spec": case.pod["spec"] | {"volumes": volumes}}


TMP = {"tmp": "10Gi"}
TWO = {"tmp": empty_dir(), "cache": empty_dir("1Gi")}
BOTH = {"tmp": "10Gi", "cache": "1Gi"}
TWO_GI = namespace(annotations={DEFAULT_SIZE: "2Gi"})
MALFORMED = ["", "10GB", "500m", "-1Gi", "ten", "1e999999999", "10%", "1Gi,2Gi"]

LABELS = [
    Case("all", pod(TWO), BOTH),
    Case("sized", pod(TWO | {"zero": empty_dir("0")}), {"cache": "1Gi"}, namespace("sized")),
    Case("sized, with a pod's limit", pod(containers=[container("main", "1Gi")]), {}, namespace("sized")),
    *(Case(f"label {label}", pod(TWO), {}, namespace(label)) for label in [None, "none", "true"]),
    Case("no volumes", pod({}), {}),
    Case("own labels and annotations", pod(metadata={"labels": {"a/b": "c"}, "annotations": {"d/e": "f\n"}}), TMP),
]

SIZES = [
    # As the API server spells them: the second and third are 1.1Gi and 1.0001Ki.
    *(
        Case(f"sizeLimit {limit}", pod({"tmp": empty_dir(limit)}), {"tmp": size})
        for limit, size in {
            "1536Mi": "1536Mi",
            "1181116006400m": "1181116006",
            "1024102400u": "1Mi",
            "100M": "100000000",
            "1e9": "1000000000",
            "1": "1Mi",
            "500m": "1Mi",
            "0": "10Gi",
            "500Gi": "500Gi",
            "7Ei": "4096Gi",
        }.items()
    ),
    Case("sizeLimit first", pod(TWO, containers=[container("main", "3Gi")]), {"tmp": "3Gi", "cache": "1Gi"}, TWO_GI),
    Case("the namespace's default", pod(TWO), {"tmp": "2Gi", "cache": "1Gi"}, TWO_GI),
    Case("a limit of 0", pod(containers=[container("main", "0")]), {"tmp": "2Gi"}, TWO_GI),
    Case("a pod-level limit of memory", pod(resources={"limits": {"memory": "1Gi"}}), TMP),
    Case("a tiny limit", pod(containers=[container("main", "1Ki")]), {"tmp": "1Mi"}),
    Case("huge limits", pod(containers=[container("a", "7Ei"), container("b", "7Ei")]), {"tmp": "4096Gi"}),
    Case(
        "containers and sidecars add up",
        pod(
            containers=[container("a", "1536Mi"), container("b"), container("c", "512Mi")],
            initContainers=[container("init", "2Gi"), sidecar("proxy", "1Gi")],
        ),
        {"tmp": "3Gi"},
    ),
    Case(
        "an init container adds up with the sidecars before it",
        pod(initContainers=[sidecar("early", "1Gi"), container("init", "4Gi"), sidecar("late", "2Gi")]),
        {"tmp": "5Gi"},
    ),
    *(
        Case(f"default-size {text!r}", pod(), {"tmp": size}, namespace(annotations={DEFAULT_SIZE: text}))
        for text, size in {" 1.5Gi\n": "1536Mi", "4Ki": "1Mi", "0": "10Gi", **dict.fromkeys(MALFORMED, "10Gi")}.items()
    ),
    *(
        Case(f"max-size {text!r}", pod(TWO), sizes, namespace(annotations={MAX_SIZE: text}))
        for text, sizes in {
            "2Gi": {"tmp": "2Gi", "cache": "1Gi"},
            " 1G ": {"tmp": "1000000000", "cache": "1000000000"},
            "1.2Gi": {"tmp": "1288490189", "cache": "1Gi"},
            "1Mi": {"tmp": "1Mi", "cache": "1Mi"},
            "1e99": BOTH,
            "1023Ki": {},
            "0": {},
            **dict.fromkeys(MALFORMED, BOTH),
        }.items()
    ),
]

VOLUMES = [
    Case(
        "only the empty medium",
        pod(
            {
                "shm": empty_dir("1Gi", medium="Memory"),
                "tmp": empty_dir(),
                "odd": empty_dir(medium="Disk"),
                "host": {"hostPath": {"path": "/etc", "type": ""}},
                "settings": {"configMap": {"name": "settings", "defaultMode": 420}},
                "own": {"csi": {"driver": "bulkhead.csi", "volumeAttributes": {"medium": "Memory"}}},
            }
        ),
        TMP,
    ),
    Case(
        "huge pages",
        pod(
            {"pages": empty_dir(medium="HugePages"), "tmp": empty_dir()},
            containers=[container("main", resources={"limits": {"hugepages-2Mi": "2Mi", "memory": "1Gi"}})],
        ),
        TMP,
    ),
    Case("propagation", pod(TWO, containers=[container("main", **mounting("tmp", "Bidirectional"))]), {"cache": "1Gi"}),
    Case(
        "propagation in an init container",
        pod(TWO, initContainers=[container("init", **mounting("cache", "HostToContainer"))]),
        TMP,
    ),
    Case("propagation None", pod(containers=[container("main", **mounting("tmp", "None"))]), TMP),
    Case("the chart's keep list", pod({"gke-gcsfuse-tmp": empty_dir(), "tmp": empty_dir()}), TMP),
    *(
        Case(f"the pod keeps {names!r}", pod(TWO, {"annotations": {KEEP: names}}), sizes)
        for names, sizes in {"cache": TMP, "other, Cache\n": TMP, "tmp,cache": {}, "cach,tmp-2": BOTH, "": BOTH}.items()
    ),
    Case("the namespace keeps one", pod(TWO), TMP, namespace(annotations={KEEP: "cache"})),
    Case("each keeps one", pod(TWO, {"annotations": {KEEP: "tmp"}}), {}, namespace(annotations={KEEP: "cache"})),
]

DRAINING = [
    Case("all safe to evict", pod(TWO, {"annotations": {SAFE_TO_EVICT: "cache,tmp"}}), BOTH, guard_medium="Memory"),
    Case("one safe to evict", pod(TWO, {"annotations": {SAFE_TO_EVICT: "cache"}}), BOTH),
    Case("the guard's name is taken", pod({GUARD: empty_dir(), "tmp": empty_dir()}), TMP),
]

MIRROR = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
PODS = [
    Case("opts out", pod(metadata={"labels": {ADOPT: "none"}}), {}),
    Case("mirror", pod(metadata=MIRROR, nodeName="some-node"), {}),
    Case("of a DaemonSet", pod(metadata=owned_by("DaemonSet")), {}),
    Case("of a ReplicaSet", pod(metadata=owned_by("ReplicaSet")), TMP),
    *(Case(name, pod(priorityClassName=name), {}) for name in ["system-node-critical", "system-cluster-critical"]),
    Case("Windows by os", pod(os={"name": "windows"}), {}),
    Case("Windows by selector", pod(nodeSelector={"kubernetes.io/os": "windows"}), {}),
    Case("Windows by build", pod(nodeSelector={"node.kubernetes.io/windows-build": "10.0.20348"}), {}),
    Case("Windows by affinity", pod(affinity=requiring([("kubernetes.io/os", "In", "linux", "windows")])), {}),
    Case("anything but Linux", pod(affinity=requiring([("kubernetes.io/os", "NotIn", "linux")])), {}),
    Case(
        "Linux",
        pod(
            os={"name": "linux"},
            nodeSelector={"kubernetes.io/os": "linux"},
            affinity=requiring([("kubernetes.io/os", "NotIn", "windows"), ("kubernetes.io/os", "Exists")]),
        ),
        TMP,
    ),
    Case("Fargate", pod(metadata={"labels": {"eks.amazonaws.com/fargate-profile": "default"}}), {}),
    Case("virtual node", pod(tolerations=[{"key": "virtual-kubelet.io/provider", "operator": "Exists"}]), {}),
    Case("KubeVirt", pod(metadata={"labels": {"kubevirt.io": "virt-launcher"}}), {}),
    Case("gVisor", pod(runtimeClassName="gvisor"), {}),
    *(Case(name, pod(runtimeClassName=name), TMP) for name in ["runc", "crun", "nvidia"]),
    Case("privileged", pod(containers=[container("dind", securityContext={"privileged": True})]), TMP),
    Case("no room for an annotation", pod(metadata={"annotations": {"a": "\u00e9" * (2**17 - 1)}}), {}),
]

CASES = [*LABELS, *SIZES, *VOLUMES, *DRAINING, *PODS]
RUNTIME_CLASSES = sorted({case.pod["spec"].get("runtimeClassName") for case in CASES} - {None})

# Only newer API servers than the lab's accept such a pod.
POD_LEVEL_LIMIT = Case(
    "a pod-level limit",
    pod(TWO, containers=[container("main", "1Gi")], resources={"limits": {"ephemeral-storage": "3Gi"}}),
    {"tmp": "3Gi", "cache": "1Gi"},
)
