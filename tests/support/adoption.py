"""Pods and namespaces as plain data, each with what adoption must make of it under the chart's default values."""

from dataclasses import dataclass, field

from bulkhead.quantity import quantity_bytes

ADOPT = "bulkhead.csi/adopt"
DEFAULT_SIZE = "bulkhead.csi/default-size"
MAX_SIZE = "bulkhead.csi/max-size"
KEEP = "bulkhead.csi/keep-emptydir"
HEADROOM = "bulkhead.csi/headroom"
ADOPTED = "bulkhead.csi/adopted"
GATE = "bulkhead-csi-gate"

IMAGE = "busybox:1.37"


@dataclass(frozen=True)
class Case:
    name: str
    pod: dict
    expected: dict  # the ceiling of each volume that is adopted
    namespace: dict = field(default_factory=lambda: namespace())  # its labels and annotations
    idle_gate: bool = False  # it gets a gate although that adopts nothing
    gate_in: str = "/dev"

    def __str__(self):
        return self.name

    @property
    def ceilings(self):
        return {name: quantity_bytes(size) for name, size in self.expected.items()}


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
    """Unless told otherwise, it has one unsized volume `tmp`, and its first container mounts every volume."""
    volumes = {"tmp": empty_dir()} if volumes is None else volumes
    first, *others = spec.pop("containers", [container("main")])
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "app", **(metadata or {})},
        "spec": {
            "automountServiceAccountToken": False,
            "containers": [{"volumeMounts": mounts} | first, *others],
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


def mounting(name, path="/shared", **fields):
    return {"volumeMounts": [{"name": name, "mountPath": path, **fields}], "securityContext": {"privileged": True}}


def managed_by(manager):
    entry = {"manager": manager, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    return {"managedFields": [entry | {"fieldsV1": {"f:spec": {"f:hostname": {}}}}]}


def gate(driver="bulkhead.csi", **attributes):
    return {"csi": {"driver": driver, "readOnly": True, "volumeAttributes": attributes}}


def gate_in(admitted, driver="bulkhead.csi"):
    """The attributes of a pod's gate, or None."""
    name = f"{driver.replace('.', '-')}-gate"
    found = (each for each in admitted["spec"].get("volumes", []) if each["name"] == name)
    return next((each["csi"]["volumeAttributes"] for each in found), None)


def as_adopted(case):
    """The case's pod as it must come out."""
    if not (case.expected or case.idle_gate):
        return case.pod
    settings = {key.partition("/")[2]: text for each in case.namespace.values() for key, text in each.items()}
    metadata, spec = case.pod["metadata"], case.pod["spec"]
    first, *others = spec["containers"]
    mount = {"name": GATE, "mountPath": f"{case.gate_in}/.{GATE}", "readOnly": True}
    added = {
        "containers": [first | {"volumeMounts": [*first.get("volumeMounts", []), mount]}, *others],
        "volumes": [*spec.get("volumes", []), {"name": GATE, **gate(**settings)}],
    }
    labels = metadata.get("labels", {}) | {ADOPTED: "true"}
    return case.pod | {"metadata": metadata | {"labels": labels}, "spec": spec | added}


TMP = {"tmp": "10Gi"}
CACHE = {"cache": "2Gi"}
TWO = {"tmp": empty_dir(), "cache": empty_dir("1Gi")}
BOTH = TMP | CACHE
THREE_GI = namespace(annotations={DEFAULT_SIZE: "3Gi"})
MALFORMED = ["", "10GB", "500m", "-1Gi", "ten", "1e999999999", "10%", "1Gi,2Gi"]
MALFORMED_HEADROOMS = ["50", "0.5", "-10%", "half", "1GB", "50%%", "1e999999999"]

LABELS = [
    Case("all", pod(TWO), BOTH),
    Case("sized", pod(TWO | {"zero": empty_dir("0")}), CACHE, namespace("sized")),
    Case("sized, with a limit of 0", pod({"zero": empty_dir("0")}), {}, namespace("sized")),
    Case("sized, with a pod's limit", pod(containers=[container("main", "1Gi")]), {}, namespace("sized")),
    *(Case(f"label {label}", pod(TWO), {}, namespace(label)) for label in [None, "none", "true"]),
    Case("no volumes", pod({}), {}),
    Case("whole-pod", pod(TWO), BOTH, namespace("whole-pod")),
    Case("whole-pod, with no volumes", pod({}), {}, namespace("whole-pod"), idle_gate=True),
    Case("whole-pod, opted out", pod({}, {"labels": {ADOPT: "none"}}), {}, namespace("whole-pod")),
    Case("whole-pod, of a DaemonSet", pod({}, owned_by("DaemonSet")), {}, namespace("whole-pod")),
    Case("own labels and annotations", pod(metadata={"labels": {"a/b": "c"}, "annotations": {"d/e": "f\n"}}), TMP),
]

SIZES = [
    # As the API server spells them: the second and third are 1.1Gi and 1.0001Ki.
    *(
        Case(f"sizeLimit {limit}", pod({"tmp": empty_dir(limit)}), {"tmp": size})
        for limit, size in {
            "1536Mi": "3Gi",
            "1181116006400m": "2306868Ki",
            "1024102400u": "128Mi",
            "100M": "195316Ki",
            "1e9": "1953128Ki",
            "1": "128Mi",
            "500m": "128Mi",
            "63Mi": "128Mi",
            "64Mi": "128Mi",
            "65Mi": "130Mi",
            "0": "10Gi",
            "500Gi": "1000Gi",
            "7Ei": "4Ti",
        }.items()
    ),
    Case("sizeLimit first", pod(TWO, containers=[container("main", "3Gi")]), {"tmp": "6Gi"} | CACHE, THREE_GI),
    Case("the namespace's default", pod(TWO), {"tmp": "3Gi"} | CACHE, THREE_GI),
    Case("a limit of 0", pod(containers=[container("main", "0")]), {"tmp": "3Gi"}, THREE_GI),
    Case("a pod-level limit of memory", pod(resources={"limits": {"memory": "1Gi"}}), TMP),
    Case("a tiny limit", pod(containers=[container("main", "1Ki")]), {"tmp": "128Mi"}),
    Case("huge limits", pod(containers=[container("a", "7Ei"), container("b", "7Ei")]), {"tmp": "4Ti"}),
    Case(
        "containers and sidecars add up",
        pod(
            containers=[container("a", "1536Mi"), container("b"), container("c", "512Mi")],
            initContainers=[container("init", "2Gi"), sidecar("proxy", "1Gi")],
        ),
        {"tmp": "6Gi"},
    ),
    Case(
        "an init container adds up with the sidecars before it",
        pod(initContainers=[sidecar("early", "1Gi"), container("init", "5Gi"), sidecar("late", "2Gi")]),
        {"tmp": "12Gi"},
    ),
    *(
        Case(f"default-size {text!r}", pod(), {"tmp": size}, namespace(annotations={DEFAULT_SIZE: text}))
        for text, size in {" 1.5Gi\n": "1536Mi", "4Ki": "1Mi", "0": "10Gi", **dict.fromkeys(MALFORMED, "10Gi")}.items()
    ),
    *(
        Case(f"max-size {text!r}", pod(TWO), sizes, namespace(annotations={MAX_SIZE: text}), idle_gate=True)
        for text, sizes in {
            "3Gi": {"tmp": "3Gi"} | CACHE,
            " 1G ": dict.fromkeys(TWO, "976560Ki"),
            "1.2Gi": dict.fromkeys(TWO, "1258288Ki"),
            "1Mi": dict.fromkeys(TWO, "1Mi"),
            "1e99": BOTH,
            "1023Ki": {},
            "0": {},
            **dict.fromkeys(MALFORMED, BOTH),
        }.items()
    ),
]

HALF = namespace(annotations={HEADROOM: "50%"})
SMALL = {"v": empty_dir("10Mi")}
HEADROOMS = [
    *(
        Case(f"headroom {text!r}", pod(TWO), TMP | {"cache": size}, namespace(annotations={HEADROOM: text}))
        for text, size in {
            " 12.5 % ": "1152Mi",
            "300%": "4Gi",
            "100Mi": "1124Mi",
            **dict.fromkeys(["0", "0%", "0Gi"], "1048060Ki"),
            **dict.fromkeys(MALFORMED_HEADROOMS, "2Gi"),
        }.items()
    ),
    Case("the pod's headroom first", pod(TWO, {"annotations": {HEADROOM: "25%"}}), TMP | {"cache": "1280Mi"}, HALF),
    Case("a pod's malformed headroom", pod(TWO, {"annotations": {HEADROOM: "25"}}), TMP | {"cache": "1536Mi"}, HALF),
    # Only the default headroom raises a small hard limit to 128Mi.
    *(
        case
        for text, size in {"100%": "20Mi", "50%": "15Mi", "10Mi": "20Mi", "50": "128Mi", "": "128Mi"}.items()
        for case in (
            Case(f"a small limit, the pod's {text!r}", pod(SMALL, {"annotations": {HEADROOM: text}}), {"v": size}),
            Case(f"a small limit, headroom {text!r}", pod(SMALL), {"v": size}, namespace(annotations={HEADROOM: text})),
        )
    ),
    Case("a small limit stops at max-size", pod(SMALL), {"v": "50Mi"}, namespace(annotations={MAX_SIZE: "50Mi"})),
    *(
        Case(
            f"sizeLimit {limit}, exactly",
            pod({"v": empty_dir(limit)}, {"annotations": {HEADROOM: "100%"}}),
            {"v": "1Mi"},
        )
        for limit in ("1", "500m", "1024102400u")
    ),
    Case("no headroom above 1Mi", pod({"v": empty_dir("1Mi")}, {"annotations": {HEADROOM: "0"}}), {"v": "1016Ki"}),
    Case(
        "a pod's headroom stops at max-size",
        pod(TWO, {"annotations": {HEADROOM: "1Ti"}}),
        dict.fromkeys(TWO, "3Gi"),
        namespace(annotations={MAX_SIZE: "3Gi"}),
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
    Case("none on the disk", pod({"shm": empty_dir(medium="Memory")}), {}),
    Case(
        "huge pages",
        pod(
            {"pages": empty_dir(medium="HugePages"), "tmp": empty_dir()},
            containers=[container("main", resources={"limits": {"hugepages-2Mi": "2Mi", "memory": "1Gi"}})],
        ),
        TMP,
    ),
    Case("one that nothing mounts", pod(TWO, containers=[container("main", **mounting("tmp"))]), TMP),
    Case(
        "one that only an init container mounts",
        pod(containers=[container("main", volumeMounts=[])], initContainers=[container("init", **mounting("tmp"))]),
        TMP,
    ),
    Case("propagation", pod(containers=[container("main", **mounting("tmp", mountPropagation="Bidirectional"))]), TMP),
    *(
        Case(f"its own {path}", pod(containers=[container("main", **mounting("tmp", path))]), TMP, gate_in=parent)
        for path, parent in {"/dev": "", "/dev/": "", "/dev/shm": "/dev"}.items()
    ),
    Case("the chart's keep list", pod({"gke-gcsfuse-tmp": empty_dir(), "tmp": empty_dir()}), TMP),
    Case("only one of the chart's keep list", pod({"gke-gcsfuse-tmp": empty_dir()}), {}),
    *(
        Case(f"the pod keeps {names!r}", pod(TWO, {"annotations": {KEEP: names}}), sizes)
        for names, sizes in {"cache": TMP, "other, Cache\n": TMP, "tmp,cache": {}, "cach,tmp-2": BOTH, "": BOTH}.items()
    ),
    Case("the namespace keeps one", pod(TWO), TMP, namespace(annotations={KEEP: "cache"})),
    Case("a long keep list", pod(TWO), TMP, namespace(annotations={KEEP: "other," * 1000 + "cache"})),
    Case("each keeps one", pod(TWO, {"annotations": {KEEP: "tmp"}}), {}, namespace(annotations={KEEP: "cache"})),
]

TERRAFORM = ["HashiCorp", "Terraform"]  # the managers of kubernetes_pod and of kubernetes_manifest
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
    Case("no room for an annotation", pod(metadata={"annotations": {"a": "\u00e9" * (2**17 - 1)}}), TMP),
    *(Case(f"managed by {name}", pod(metadata=managed_by(name), hostname="a"), {}) for name in TERRAFORM),
    Case("managed by another", pod(metadata=managed_by("helm"), hostname="a"), TMP),
    Case("another release's", pod(TWO | {"other-csi-gate": gate("other.csi", adopt="all")}), {}),
]

CASES = [*LABELS, *SIZES, *VOLUMES, *HEADROOMS, *PODS]
RUNTIME_CLASSES = sorted({case.pod["spec"].get("runtimeClassName") for case in CASES} - {None})

# Only newer API servers than the lab's accept such a pod.
POD_LEVEL_LIMIT = Case(
    "a pod-level limit",
    pod(TWO, containers=[container("main", "1Gi")], resources={"limits": {"ephemeral-storage": "3Gi"}}),
    {"tmp": "6Gi"} | CACHE,
)
