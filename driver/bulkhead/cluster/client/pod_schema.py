"""The few fields of a Pod that the driver reads."""

from msgspec import Struct, field


class Resources(Struct):
    limits: dict[str, str] = {}
    requests: dict[str, str] = {}


class Container(Struct, rename="camel"):
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""


class EmptyDir(Struct):
    medium: str = ""


class OtherSource(Struct):
    """A kind of volume of which only the presence matters."""


class PodVolume(Struct, rename="camel"):
    name: str
    empty_dir: EmptyDir | None = None
    config_map: OtherSource | None = None
    git_repo: OtherSource | None = None


class PodSpec(Struct, rename="camel"):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = field(default_factory=Resources)
    overhead: dict[str, str] = {}
    priority: int = 0
    volumes: tuple[PodVolume, ...] = ()


class OwnerReference(Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Annotations(Struct):
    mirror_of: str | None = field(name="kubernetes.io/config.mirror", default=None)


class Identity(Struct, rename="camel"):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class Metadata(Identity):
    annotations: Annotations = field(default_factory=Annotations)
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: str | None = None


class PodStatus(Struct, rename="camel"):
    phase: str = ""
    start_time: str | None = None


class Pod(Struct):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
