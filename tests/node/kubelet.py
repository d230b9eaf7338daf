"""Calls the driver as kubelet and the provisioner do."""

import contextlib
import hashlib
import itertools
import shutil

import grpc
import pytest

from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.volumes.kubelet_dir import inline_volume_id
from bulkhead.volumes.store.keys import key_for
from tests.support import adoption

Mode = csi.VolumeCapability.AccessMode

KIB, MIB, GIB = 2**10, 2**20, 2**30
XFS = pytest.param("xfs", marks=pytest.mark.xfs)
FS_TYPES = ["tmpfs", "ext4", XFS]
DISK_FS_TYPES = ["ext4", XFS]
SMALL = {"tmpfs": 8 * MIB, "ext4": 8 * MIB, "xfs": 300 * MIB}
TIMEOUT = 120
DEFAULT_HEADROOM = {"headroom": None}  # the `settings` of an AdoptedPod whose namespace has no headroom annotation

_numbers = itertools.count(1)


def capability(fs_type="", mode=Mode.SINGLE_NODE_WRITER, flags=(), group=""):
    mount = csi.VolumeCapability.MountVolume(fs_type=fs_type, mount_flags=flags, volume_mount_group=str(group))
    return csi.VolumeCapability(mount=mount, access_mode=Mode(mode=mode))


@contextlib.contextmanager
def refused(code, *phrases):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    message = caught.value.details()
    assert caught.value.code().name == code, message
    assert "\n" not in message
    for phrase in phrases:
        assert phrase in message


class PodVolume:
    """One volume of a new pod, whose directories exist as kubelet makes them."""

    def __init__(self, driver, volume_id=None, *, attributes=(), read_only=False, name="scratch", **mount):
        number = next(_numbers)
        self.driver = driver
        self.pod_name = f"pod-{number}"
        self.uid = f"00000000-0000-0000-0000-{number:012}"
        self.pod_dir = driver.kubelet_dir / "pods" / self.uid
        self.target = self.pod_dir / "volumes" / "kubernetes.io~csi" / name / "mount"
        self.target.parent.mkdir(parents=True)
        self.id = volume_id or "csi-" + hashlib.sha256((self.uid + name).encode()).hexdigest()
        self.home = driver.data_dir / ("claims" if volume_id else "inline") / key_for(self.id)
        self.image = self.home / "image"
        pod_info = {"pod.name": self.pod_name, "pod.namespace": "team", "pod.uid": self.uid}
        pod_info["ephemeral"] = "false" if volume_id else "true"
        self.request = csi.NodePublishVolumeRequest(
            volume_id=self.id,
            target_path=str(self.target),
            readonly=read_only,
            volume_capability=capability(**mount),
            volume_context={f"csi.storage.k8s.io/{key}": value for key, value in pod_info.items()} | dict(attributes),
        )

    def publish(self):
        self.driver.client.node.NodePublishVolume(self.request, timeout=TIMEOUT)
        return self

    def unpublish(self):
        self.driver.client.unpublish(self.id, self.target)

    def stats(self):
        return self.driver.client.stats(self.id, self.target)

    def expand(self, size, limit=0):
        """For a claim. Returns its size."""
        wanted = csi.CapacityRange(required_bytes=size, limit_bytes=limit)
        request = csi.NodeExpandVolumeRequest(volume_id=self.id, volume_path=str(self.target), capacity_range=wanted)
        return self.driver.client.node.NodeExpandVolume(request, timeout=TIMEOUT).capacity_bytes

    def mount(self):
        return next((entry for entry in self.driver.mounts() if entry.path == str(self.target)), None)

    def remove_pod_dir(self):
        assert self.mount() is None
        shutil.rmtree(self.pod_dir)


def inline(driver, fs_type="ext4", size=None, *, read_only=False, group="", **attributes):
    attributes = {"csi.storage.k8s.io/size": str(size or SMALL[fs_type]), **attributes}
    return PodVolume(driver, attributes=attributes, fs_type=fs_type, read_only=read_only, group=group)


def unreserved(driver, size=50 * GIB, fs_type="", **attributes):
    """With no `fs_type` the driver chooses, as it does for an adopted volume."""
    return inline(driver, fs_type, size, reserve="false", **attributes)


class AdoptedPod:
    """A pod with a gate and emptyDirs, whose directories are made and deleted as kubelet does it."""

    def __init__(self, driver, api, volumes=None, *, settings=(), annotations=(), group="", limit=None, **spec):
        """`volumes` gives the sizeLimit of each by name, and `settings` those of its namespace, where None unsets one.

        The namespace sets its headroom explicitly, because the default would raise every small hard limit to 128Mi.
        """
        volumes = {"tmp": None, "cache": "16Mi"} if volumes is None else volumes
        settings = {"adopt": "all", "default-size": "64Mi", "headroom": "100%", **dict(settings)}
        settings = {name: value for name, value in settings.items() if value is not None}
        self.driver, self.api, self.names = driver, api, list(volumes)
        self.gate = gate = PodVolume(driver, attributes=settings, read_only=True, name=adoption.GATE, group=group)
        self.uid, self.publish, self.unpublish = gate.uid, gate.publish, gate.unpublish
        metadata = {"name": gate.pod_name, "namespace": "team", "uid": gate.uid, "annotations": dict(annotations)}
        sources = {name: adoption.empty_dir(size) for name, size in volumes.items()}
        sources[adoption.GATE] = adoption.gate(**settings)
        self.manifest = adoption.pod(sources, metadata, **{"containers": [adoption.container("main", limit)]} | spec)
        api.put(self.manifest)
        for name in volumes:
            self[name].mkdir(parents=True)
            self[name].chmod(0o777)
            self.ready(name).parent.mkdir(parents=True)
            self.ready(name).touch()

    def __getitem__(self, name):
        return self.gate.pod_dir / "volumes/kubernetes.io~empty-dir" / name

    def ready(self, name):
        return self.gate.pod_dir / "plugins/kubernetes.io~empty-dir" / name / "ready"

    def home(self, name):
        return self.driver.data_dir / "inline" / key_for(inline_volume_id(self.uid, name))

    def covered(self):
        mounted = [entry.path for entry in self.driver.mounts()]
        return [name for name in self.names for path in mounted if path == str(self[name])]

    def empty(self):
        """What kubelet does before it asks for the unpublish."""
        for name in self.names:
            self.ready(name).unlink(missing_ok=True)
            shutil.rmtree(self[name], ignore_errors=True)

    def events(self, reason):
        return [each["message"] for each in self.api.events(reason) if each["involvedObject"]["uid"] == self.uid]

    def ask_to_grow(self, text):
        self.manifest["metadata"]["annotations"]["bulkhead.csi/grow"] = text
        return self.api.answer_to(self, lambda: self.api.put(self.manifest))


class Claim:
    def __init__(self, driver, fs_type="ext4", size=None, **parameters):
        self.driver = driver
        self.request = csi.CreateVolumeRequest(
            name=f"pvc-{next(_numbers)}",
            capacity_range=csi.CapacityRange(required_bytes=size or SMALL[fs_type]),
            volume_capabilities=[capability(fs_type, Mode.SINGLE_NODE_MULTI_WRITER)],
            parameters=parameters,
        )
        self.id = self.volume = None

    def create(self):
        self.volume = self.driver.client.controller.CreateVolume(self.request, timeout=TIMEOUT).volume
        self.id = self.volume.volume_id
        return self

    def delete(self):
        self.driver.client.controller.DeleteVolume(csi.DeleteVolumeRequest(volume_id=self.id), timeout=TIMEOUT)

    def room(self):
        """What the node offers for claims of this class."""
        request = csi.GetCapacityRequest(parameters=self.request.parameters)
        return self.driver.client.controller.GetCapacity(request, timeout=TIMEOUT).available_capacity

    def in_pod(self, **options):
        return PodVolume(
            self.driver, self.id, name=self.request.name, **{"mode": Mode.SINGLE_NODE_MULTI_WRITER, **options}
        )
