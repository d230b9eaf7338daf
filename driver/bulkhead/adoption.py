"""The ceilings of a pod's emptyDirs and writable layers. Pure functions, for the driver and for `audit`.

Admission gives a pod one inline volume, the gate, whose attributes are its namespace's settings. When kubelet publishes
the gate, the driver applies these rules to the pod as it was stored.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from fractions import Fraction

from msgspec import field

from bulkhead import pod_resources
from bulkhead.model import BLOCK, LARGEST_UNRESERVED_SIZE, MIB, Amount, resolve
from bulkhead.quantity import MAX_BYTES, SPACE, quantity_bytes, round_down, round_up, typed_bytes
from bulkhead.schema import Container, Metadata, Object, Pod

WHOLE_POD = "whole-pod"
MODES = ("all", "sized", WHOLE_POD)
# The gate's attributes are the namespace's label `adopt` and these annotations, each without the driver's name.
NAMESPACE_ANNOTATIONS = ("default-size", "max-size", "headroom", "keep-emptydir")

_SMALLEST = MIB
# A plain emptyDir's sizeLimit does not count inodes, but a volume has to store them: 2Mi holds only about 2,000 files.
# XFS also needs four aligned free blocks for new inodes, so a small, fragmented volume refuses files long before it is
# full. The default headroom therefore never gives a hard limit below this size.
_MIN_SIZE_WITH_DEFAULT_HEADROOM = 128 * MIB
_DEFAULT_HEADROOM = Fraction(1)
_SHARE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?%")


class AdoptSettings(Object):
    """The chart's value `adopt`, with its defaults."""

    default_size: str = "10Gi"
    headroom: str = "100%"
    keep_volumes: tuple[str, ...] = ("gke-gcsfuse-tmp",)
    attributes: dict[str, str] = field(default_factory=dict)


class Why(Enum):
    """Why a volume is left alone: a word for the table, and a sentence."""

    MEDIUM = "not on disk", "It has a medium, such as Memory, so it is not on the node's disk."
    MAX_SIZE = "max-size", "Its namespace's max-size is below the smallest volume, 1Mi."
    UNSIZED = "unsized", "It has no sizeLimit, and its namespace is labelled sized. Label it all."
    KEPT = "kept", "It is named in a keep-emptydir annotation, or in the chart's adopt.keepVolumes."
    # For these the pod gets no gate.
    LABEL = "ns label", "Its namespace has the adopt label, with a value other than all, sized or whole-pod."
    OPTS_OUT = "opts out", "Its pod has the adopt label with the value none."
    NODE_POD = "node's pod", "Static, DaemonSet and system-critical pods must start while the driver is down."
    WINDOWS = "Windows", "Its pod may run on Windows, where there is no driver."
    VIRTUAL = "virtual node", "Its pod is for Fargate or a virtual kubelet, where there is no driver."
    SANDBOX = "sandboxed", "Its pod is KubeVirt's, or has a RuntimeClass that is not in adopt.runtimeClasses."
    TERRAFORM = "Terraform", "Terraform or OpenTofu manages its pod, and would replace it each time for the gate."
    OTHER_RELEASE = "other release", "Another release of Bulkhead has adopted its pod."
    TOO_LARGE = "huge pod", "Its pod has so many volumes that it could be refused with one more."
    PLACEMENT = "placement", "Its pod may run on a node that the chart keeps the driver off."

    def __init__(self, word: str, sentence: str) -> None:
        self.word, self.sentence = word, sentence


class SizedBy(StrEnum):
    SIZE_LIMIT = "sizeLimit"
    POD_LIMIT = "ephemeral-storage limit"
    DEFAULT = "default size"
    LARGEST = "largest size"


@dataclass(frozen=True, slots=True)
class Verdict:
    volume: str  # or the container whose layer it is
    size_limit: int | None  # None if it has none, as a layer never does
    size: int | None = None  # its ceiling, unless there is a `why_not`
    sized_by: SizedBy | None = None
    why_not: Why | None = None
    evicted_above: int | None = None  # the lower of its sizeLimit and its pod's limit, which kubelet enforces
    clones: bool = True  # kubelet counts each clone of a file in full, so a ceiling with no headroom allows none
    read_only: bool = False  # a container that cannot write its root needs the ceiling only for its image's VOLUMEs


@dataclass(frozen=True, slots=True)
class _Headroom:
    amount: Amount
    is_default: bool  # no annotation sets it, and the chart's value is 100%


class Adoption:
    """The rules for the pods of one namespace."""

    def __init__(self, driver: str, settings: AdoptSettings, gate: Mapping[str, str], largest: int | None) -> None:
        """`gate` has the namespace's settings, of which a malformed one counts as not set. `largest` is the node's."""
        self._driver = driver
        self._settings = settings
        self.mode = gate.get("adopt")
        self.kept = _names_in(gate.get("keep-emptydir", ""))
        default, most = (typed_bytes(gate.get(name, "").strip(SPACE)) for name in ("default-size", "max-size"))
        self._default = default or _stored_bytes(settings.default_size)
        self._namespace_headroom = gate.get("headroom", "")
        self.largest = round_down(min(each for each in (most, largest, LARGEST_UNRESERVED_SIZE) if each is not None))

    def judge(self, pod: Pod) -> list[Verdict]:
        """For each emptyDir that a container mounts. Kubelet makes no other."""
        annotations, containers = pod.metadata.annotations, pod.spec.containers + pod.spec.init_containers
        mounted = {mount.name for container in containers for mount in container.volume_mounts}
        sources = {each.name: each.empty_dir for each in pod.spec.volumes if each.empty_dir and each.name in mounted}
        if not sources:
            return []
        kept = {*self._settings.keep_volumes, *self.kept, *_names_in(annotations.get(self._key("keep-emptydir"), ""))}
        headroom, pod_limit = self._headroom(pod), pod_resources.storage_limit(pod.spec) or None

        def judge_one(name: str, medium: str, size_limit: int | None) -> Verdict:
            reasons = {
                Why.MEDIUM: bool(medium),
                Why.MAX_SIZE: self.largest < _SMALLEST,
                Why.KEPT: name in kept,
                Why.UNSIZED: self.mode == "sized" and not size_limit,
            }
            if why_not := next((why for why, holds in reasons.items() if holds), None):
                return Verdict(name, size_limit, why_not=why_not)
            return self._sized(name, size_limit, pod_limit, headroom)

        return [judge_one(name, it.medium, _stored_bytes(it.size_limit or "0") or None) for name, it in sources.items()]

    def judge_layers(self, pod: Pod) -> list[Verdict]:
        """What whole-pod gives each container. The last has no name, and stands for every debug container."""
        headroom = self._headroom(pod)

        def judge_one(container: Container) -> Verdict:
            if self.largest < _SMALLEST:
                return Verdict(container.name, None, why_not=Why.MAX_SIZE)
            verdict = self._sized(container.name, None, pod_resources.container_storage_limit(container), headroom)
            context = container.security_context
            return replace(verdict, read_only=context is not None and context.read_only_root_filesystem)

        return [judge_one(each) for each in (*pod.spec.init_containers, *pod.spec.containers, Container())]

    def slip_in(self, pod: Pod) -> str | None:
        """What is wrong with the pod's own headroom, if anything."""
        text = pod.metadata.annotations.get(key := self._key("headroom"), "")
        if text.strip(SPACE) and parse_headroom(text) is None:
            return f"The annotation {key} is ignored; write a share such as 50%, a quantity such as 1Gi, or 0."
        return None

    def _headroom(self, pod: Pod) -> _Headroom:
        for text in pod.metadata.annotations.get(self._key("headroom"), ""), self._namespace_headroom:
            if (amount := parse_headroom(text)) is not None:
                return _Headroom(amount, is_default=False)
        amount = parse_headroom(self._settings.headroom)
        assert amount is not None  # the chart and the driver's flag both refuse a malformed value
        return _Headroom(amount, is_default=amount == _DEFAULT_HEADROOM)

    def _sized(self, name: str, size_limit: int | None, storage_limit: int | None, headroom: _Headroom) -> Verdict:
        if limit := size_limit or storage_limit:
            size, sized_by = _ceiling(limit, headroom), SizedBy.SIZE_LIMIT if size_limit else SizedBy.POD_LIMIT
        else:
            size, sized_by = round_up(max(self._default, _SMALLEST)), SizedBy.DEFAULT
        if size > self.largest:
            size, sized_by = self.largest, SizedBy.LARGEST
        lowest = min(filter(None, (size_limit, storage_limit)), default=None)
        clones = bool(headroom.amount or not limit)
        return Verdict(name, size_limit, size, sized_by, evicted_above=lowest, clones=clones)

    def _key(self, name: str) -> str:
        return f"{self._driver}/{name}"


def gate_name(driver: str) -> str:
    return driver.replace(".", "-")[:58] + "-gate"


def gate_attributes(driver: str, namespace: Metadata) -> dict[str, str]:
    """Those that admission gives a pod of this namespace."""
    found = {name: namespace.annotations.get(f"{driver}/{name}") for name in NAMESPACE_ANNOTATIONS}
    found["adopt"] = namespace.labels.get(f"{driver}/adopt")
    return {name: text for name, text in found.items() if text is not None}


def gate_of(pod: Pod, driver: str) -> dict[str, str] | None:
    """The attributes of the pod's gate, if it has one."""
    return pod.inline_volumes(driver).get(gate_name(driver))


def is_whole_pod(pod: Pod, driver: str) -> bool:
    """Whether its gate asks for its layers to be bounded."""
    return (gate_of(pod, driver) or {}).get("adopt") == WHOLE_POD


def growable_volumes(pod: Pod, driver: str) -> dict[str, dict[str, str]]:
    """By name, with their attributes: its inline volumes, and the emptyDirs that its gate may have adopted."""
    volumes = pod.inline_volumes(driver)
    if volumes.pop(gate_name(driver), None) is None:
        return volumes
    return volumes | {each.name: {} for each in pod.spec.volumes if each.empty_dir and not each.empty_dir.medium}


def parse_headroom(text: str) -> Amount | None:
    """A share of the limit, or bytes. None if it is malformed, as is `50`, which may mean either."""
    if share := _SHARE.fullmatch(text := text.strip(SPACE)):
        return Fraction(share[1]) / 100
    size = typed_bytes(text)
    return None if size is None or 0 < size < BLOCK else size


def just_below(limit: int) -> int:
    """The largest ceiling under which kubelet never finds a volume above that limit.

    Kubelet also counts the root directory, and the blocks that index a large file, for which ext4 has a reserve.
    """
    return round_down(limit - BLOCK - limit // 2048)


def _ceiling(limit: int, headroom: _Headroom) -> int:
    if headroom.amount:
        minimum = _MIN_SIZE_WITH_DEFAULT_HEADROOM if headroom.is_default else _SMALLEST
        return round_up(max(limit + resolve(headroom.amount, limit), minimum))
    return just_below(max(limit, _SMALLEST))


def _stored_bytes(quantity: str) -> int:
    """The API server or the chart has checked the text, so one that is too long to read is enormous."""
    size = quantity_bytes(quantity)
    return MAX_BYTES if size is None else min(size, MAX_BYTES)


def _names_in(text: str) -> list[str]:
    return [name.lower() for name in re.findall("[A-Za-z0-9-]+", text)]
