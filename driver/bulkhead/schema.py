"""The fields of Kubernetes's objects that the driver or the kubectl plugin reads."""

from datetime import datetime

from msgspec import Raw, Struct, field


class Object(Struct, rename="camel", gc=False):
    """None of these is part of a cycle, and a large cluster has hundreds of thousands."""


class OwnerReference(Object):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Identity(Object):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Metadata(Identity):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: datetime | None = None


class Named(Object):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Object):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Requirement(Object):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(Object):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Object):
    node_selector_terms: tuple[NodeTerm, ...] = (NodeTerm(),)


class NodeAffinity(Object):
    required: NodeSelector = field(name="requiredDuringSchedulingIgnoredDuringExecution", default_factory=NodeSelector)


class Affinity(Object):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)


class Toleration(Object):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Resources(Object):
    limits: dict[str, str] = {}
    requests: dict[str, str] = {}


class Mount(Object):
    name: str
    mount_propagation: str = "None"


class NameAndValue(Object):
    name: str = ""
    value: str = ""


class Port(Object):
    container_port: int
    name: str = ""


class SecurityContext(Object):
    read_only_root_filesystem: bool = False


class Container(Object):
    name: str = ""
    security_context: SecurityContext | None = None
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    volume_mounts: tuple[Mount, ...] = ()
    env: tuple[NameAndValue, ...] = ()
    ports: tuple[Port, ...] = ()


class EmptyDir(Object):
    medium: str = ""
    size_limit: str | None = None


class Csi(Object):
    driver: str = ""
    volume_attributes: dict[str, str] = {}


class ClaimSource(Object):
    claim_name: str = ""


class PodVolume(Object):
    name: str
    empty_dir: EmptyDir | None = None
    csi: Csi | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Object | None = None  # of these three only the presence matters
    config_map: Object | None = None
    git_repo: Object | None = None


class PodSpec(Object):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = field(default_factory=Resources)
    overhead: dict[str, str] = {}
    volumes: tuple[PodVolume, ...] = ()
    restart_policy: str = "Always"
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    os: NameAndValue = field(default_factory=NameAndValue)


class Cause(Object):
    reason: str = ""
    message: str = ""


class Termination(Cause):
    exit_code: int = 0
    finished_at: datetime | None = None


class ContainerState(Object):
    waiting: Cause | None = None
    running: Object | None = None
    terminated: Termination | None = None


class ContainerStatus(Object):
    name: str = ""
    container_id: str = field(name="containerID", default="")  # such as containerd://0123
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class PodStatus(Cause):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class PodMetadata(Metadata):
    managed_fields: Raw = field(default_factory=Raw)  # refers to the whole answer, so keep no pod of a long list


class Pod(Object):
    """Or a workload's template."""

    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def mirror_of(self) -> str | None:
        """If this stands for a static pod, the UID by which kubelet knows that."""
        return self.metadata.annotations.get("kubernetes.io/config.mirror")

    def inline_volumes(self, driver: str) -> dict[str, dict[str, str]]:
        """The attributes of each, by name."""
        sources = ((volume.name, volume.csi) for volume in self.spec.volumes)
        return {name: csi.volume_attributes for name, csi in sources if csi and csi.driver == driver}

    def claims(self) -> dict[str, str]:
        """The name of each volume's claim, whichever driver serves it."""
        named = ((volume.name, volume.persistent_volume_claim) for volume in self.spec.volumes)
        made = {volume.name: f"{self.metadata.name}-{volume.name}" for volume in self.spec.volumes if volume.ephemeral}
        return made | {name: claim.claim_name for name, claim in named if claim}


class Address(Object):
    type: str
    address: str


class Endpoint(Object):
    port: int = field(name="Port", default=0)


class Endpoints(Object):
    kubelet_endpoint: Endpoint = field(default_factory=Endpoint)


class SystemInfo(Object):
    kubelet_version: str = ""
    container_runtime_version: str = ""


class NodeStatus(Object):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    addresses: tuple[Address, ...] = ()
    daemon_endpoints: Endpoints = field(default_factory=Endpoints)
    node_info: SystemInfo = field(default_factory=SystemInfo)
    conditions: tuple[Condition, ...] = ()


class Node(Named):
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return self.has_condition("Ready")

    def has_condition(self, name: str) -> bool:
        return any(each.type == name and each.status == "True" for each in self.status.conditions)


class Event(Named):
    involved_object: Identity = field(default_factory=Identity)
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 0
    last_timestamp: str | None = None
    event_time: str | None = None

    @property
    def at(self) -> str:
        return self.last_timestamp or self.event_time or ""
