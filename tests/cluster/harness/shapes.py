"""Pods that use their emptyDirs as those of real charts do. Each prints what it finds, and then runs `then`."""

from tests.cluster.harness.pods import BUSYBOX, pod_manifest
from tests.support.adoption import empty_dir

RESTRICTED_POD = {
    "runAsNonRoot": True,
    "runAsUser": 1001,
    "fsGroup": 2002,
    "seccompProfile": {"type": "RuntimeDefault"},
}
RESTRICTED = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
PRIVILEGED = {"securityContext": {"privileged": True}}
FIVE = {name: empty_dir() for name in ("tmp", "plugins", "helm", "keyring")} | {"cache": empty_dir("1.2Gi")}
OWNERS = "stat -c '%n %a %u:%g'"


def running(name, script, mounts, **fields):
    """A container. `mounts` gives for each path a volume, or `volume/subPath`."""
    listed = [
        dict(zip(("name", "subPath"), source.split("/"), strict=False), mountPath=path)
        for path, source in mounts.items()
    ]
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-ec", script], "volumeMounts": listed, **fields}


def web_server(then=""):
    """One volume in several subPaths, which an init container seeds."""
    script = "ls -A /all; mkdir /all/conf; echo seeded >/all/conf/site"
    seed = running("seed", script, {"/all": "shared"}, securityContext=RESTRICTED)
    mounts = {"/conf": "shared/conf", "/tmp": "shared/tmp", "/logs": "shared/logs"}
    script = f"cp /conf/site /logs/site; mktemp >/dev/null; cat /logs/site; {OWNERS} /conf /tmp /logs/site; {then}"
    main = running("main", script, mounts, securityContext=RESTRICTED)
    volumes = {"shared": empty_dir()}
    return pod_manifest("web", volumes, initContainers=[seed], containers=[main], securityContext=RESTRICTED_POD)


def repository_server(then=""):
    """Five volumes, and a program that an init container copies into one of them."""
    copy = running("copy", "cp /bin/busybox /plugins/sh", {"/plugins": "plugins"}, securityContext=RESTRICTED)
    each = f"/plugins/sh -c 'echo written' >/$each/f; ls -A /$each; {OWNERS} /$each /$each/f"
    script = f"set -e; for each in {' '.join(FIVE)}; do {each}; done; {then}"
    fields = {"container": {"securityContext": RESTRICTED}, "securityContext": RESTRICTED_POD}
    return pod_manifest("repo", FIVE, script=script, initContainers=[copy], **fields)


def builder(then=""):
    """A privileged builder that unpacks a root file system, with device nodes and setuid programs."""
    script = "mknod /store/zero c 1 5; head -c 3 /store/zero | wc -c"
    script += "; grep ' /store ' /proc/mounts | grep -c nosuid || :"
    return pod_manifest("builder", {"store": empty_dir()}, script=f"set -e; {script}; {then}", container=PRIVILEGED)


def with_own_users(then=""):
    script = f"set -e; touch /v/file; {OWNERS} /v /v/file; {then}"
    return pod_manifest("users", {"v": empty_dir()}, script=script, hostUsers=False, securityContext={"fsGroup": 7})


def with_own_dev(then=""):
    """Its only container mounts the node's /dev."""
    volumes = {"dev": {"hostPath": {"path": "/dev"}}, "v": empty_dir()}
    fields = {
        "securityContext": {"privileged": True, "readOnlyRootFilesystem": True},
        "terminationMessagePath": "/v/end",
    }
    script = f"set -e; touch /v/file; ls -A /dev | grep -c gate || :; {then}"
    return pod_manifest("dev", volumes, script=script, container=fields)


def with_a_mounter(then=""):
    """A sidecar mounts a file system in the volume, as those for FUSE do, and the application reads it."""
    script = "mkdir /v/bucket; mount -t tmpfs bucket /v/bucket; echo object >/v/bucket/file"
    script += "; trap 'umount /v/bucket; exit' TERM; sleep 86400 & wait"
    mounter = running("mounter", script, {"/v": "v"}, restartPolicy="Always", **PRIVILEGED)
    main = running("main", f"until [ -s /v/bucket/file ]; do sleep 0.1; done; cat /v/bucket/file; {then}", {"/v": "v"})
    for container, propagation in ((mounter, "Bidirectional"), (main, "HostToContainer")):
        container["volumeMounts"][0]["mountPropagation"] = propagation
    return pod_manifest("mounter", {"v": empty_dir()}, initContainers=[mounter], containers=[main])


ALL = [web_server, repository_server, builder, with_own_users, with_own_dev, with_a_mounter]
