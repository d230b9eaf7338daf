"""What the checks know of the cluster. Each part is read when it is first wanted."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from msgspec import field

from bulkhead.errors import NotFound
from bulkhead.kubectl import installation
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.installation import DriverPod, Release
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import progress
from bulkhead.quantity import quantity_bytes
from bulkhead.report import NodeReport
from bulkhead.schema import Csi, Named, Node, Object, Pod


class Use(Enum):
    """What a pod that has not finished, or is being deleted, may ask of the driver."""

    INLINE = auto()
    UNMOUNTING = auto()  # it is being deleted, and has inline volumes
    UNRESERVED = auto()
    EVICT_AT = auto()
    GROWTH = auto()


@dataclass(frozen=True, slots=True)
class Reports:
    by_node: dict[str, NodeReport]
    unanswered: dict[str, str]


class _DaemonSetSpec(Object):
    template: Pod


class _DaemonSetStatus(Object):
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class DaemonSet(Object):
    spec: _DaemonSetSpec
    status: _DaemonSetStatus = field(default_factory=_DaemonSetStatus)


class _VolumeSpec(Object):
    csi: Csi | None = None


class _PersistentVolume(Named):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


class Facts:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.api = session.api

    @cached_property
    def release(self) -> Release:
        return installation.find_release(self.session)

    @cached_property
    def daemon_set(self) -> DaemonSet:
        namespace, name = self.release.namespace, self.release.daemon_set
        if found := self.api.find(Resource("daemonsets", namespace, name, "apps/v1"), DaemonSet):
            return found
        raise NotFound(f"the DaemonSet {namespace}/{name} is gone; upgrade the release to bring it back")

    @cached_property
    def settings(self) -> dict[str, str]:
        return installation.settings_of(self.daemon_set.spec.template.spec.containers)

    @cached_property
    def drivers(self) -> dict[str, DriverPod]:
        return installation.driver_pods(self.session, self.release)

    @cached_property
    def reports(self) -> Reports:
        """Of the drivers that run."""
        running = {node: driver for node, driver in self.drivers.items() if driver.running}
        unanswered: dict[str, str] = {}
        return Reports(dict(installation.node_reports(self.session, running, unanswered)), unanswered)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.metadata.name: node for node in self.api.each(Resource("nodes"), Node)}

    @cached_property
    def offers(self) -> dict[str, int]:
        """The extended resource, by node."""
        texts = {name: node.status.allocatable.get(self.session.key("disk")) for name, node in self.nodes.items()}
        return {name: quantity_bytes(text) or 0 for name, text in texts.items() if text is not None}

    @cached_property
    def adopt_labels(self) -> dict[str, str]:
        """By namespace."""
        key = self.session.key("adopt")
        labelled = self.api.each(Resource("namespaces"), Named, labels=key)
        return {each.metadata.name: each.metadata.labels[key] for each in labelled}

    @cached_property
    def persistent_volumes(self) -> list[str]:
        listed = self.api.each(Resource("persistentvolumes"), _PersistentVolume)
        return [it.metadata.name for it in listed if it.spec.csi and it.spec.csi.driver == self.session.driver_name]

    @cached_property
    def users(self) -> dict[Use, dict[str, str]]:
        """For each use, the node of each such pod by its namespace/name."""
        users: dict[Use, dict[str, str]] = defaultdict(dict)
        for pod in progress(self.api.each(Resource("pods"), Pod), "Reading", "pods"):
            # One that waits for its volumes to be unmounted has the phase Succeeded or Failed already.
            is_deleted = pod.metadata.deletion_timestamp is not None
            if pod.finished and not is_deleted:
                continue
            volumes = pod.inline_volumes(self.session.driver_name).values()
            uses = {
                Use.INLINE: bool(volumes),
                Use.UNMOUNTING: bool(volumes) and is_deleted,
                Use.UNRESERVED: any(each.get("reserve", "").strip().lower() == "false" for each in volumes),
                Use.EVICT_AT: any("evictAt" in each for each in volumes),
                Use.GROWTH: self.session.key("grow") in pod.metadata.annotations,
            }
            for use in filter(uses.__getitem__, uses):
                users[use][f"{pod.metadata.namespace}/{pod.metadata.name}"] = pod.spec.node_name
        return users

    def upgrade(self, *values: str) -> str:
        return installation.upgrade_command(self.session, self.release, *values)

    def in_release(self, *words: str) -> str:
        """A kubectl command in the driver's namespace."""
        return self.session.kubectl("-n", self.release.namespace, *words)
