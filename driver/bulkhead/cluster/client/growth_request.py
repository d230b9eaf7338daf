"""What is kept of a pod that has the annotation `<driver name>/grow`."""

import re
from dataclasses import dataclass

from msgspec import Raw, Struct

from bulkhead.cluster.client.api import decode

LONGEST_ANNOTATION = 4096

_LONGEST_VALUE = 80
_FOLLOW_THE_SIZE = ("evictAt", "inodes")


@dataclass(frozen=True, slots=True)
class GrowthRequest:
    text: str  # one character longer than allowed if it was cut short
    attributes: dict[str, dict[str, str]]  # of each volume that it names, those that follow the size


class _Csi(Struct, rename="camel"):
    driver: str = ""
    volume_attributes: dict[str, str] = {}


class _Volume(Struct):
    name: str
    csi: _Csi | None = None


class _Spec(Struct):
    volumes: tuple[_Volume, ...] = ()


class _Metadata(Struct):
    annotations: dict[str, str] = {}


class _Pod(Struct):
    metadata: _Metadata
    spec: _Spec


def growth_request(pod: Raw | bytearray, driver_name: str) -> GrowthRequest | None:
    key = f"{driver_name}/grow"
    if not re.search(re.escape(key.encode()), memoryview(pod)):  # so that other pods are not decoded twice
        return None
    found = decode(pod, _Pod)
    if not (text := found.metadata.annotations.get(key, "")[: LONGEST_ANNOTATION + 1]):
        return None
    named = set(re.split(r"[\s,=]+", text))
    attributes = {
        volume.name: {
            name: volume.csi.volume_attributes.get(name, "").strip()[:_LONGEST_VALUE] for name in _FOLLOW_THE_SIZE
        }
        for volume in found.spec.volumes
        if volume.name in named and volume.csi and volume.csi.driver == driver_name
    }
    return GrowthRequest(text, attributes)
