"""What a node's kubelet says of its disks, through the API server's proxy."""

from collections.abc import Mapping
from fractions import Fraction

from msgspec import field

from bulkhead.disk_holders import Summary
from bulkhead.kubectl.client.api import Api, Resource
from bulkhead.quantity import exact_quantity, quantity_bytes
from bulkhead.schema import Object

NODE_FS, IMAGE_FS = "nodefs.available", "imagefs.available"


class Thresholds(Object):
    eviction_hard: dict[str, str] = field(default_factory=dict)
    eviction_soft: dict[str, str] = field(default_factory=dict)

    def line(self, capacity: int, *signals: str) -> int:
        """The free bytes below which kubelet begins to evict, on a disk that all these signals watch."""
        both = self.eviction_hard, self.eviction_soft
        return max(_bytes(each, signal, capacity) for each in both for signal in signals)


DEFAULT_THRESHOLDS = Thresholds({NODE_FS: "10%", IMAGE_FS: "15%"})


class _Configuration(Object):
    thresholds: Thresholds = field(name="kubeletconfig")


def read_summary(api: Api, node: str, seconds: float) -> Summary:
    return api.get(Resource("nodes/proxy", name=node), Summary, "/stats/summary", seconds)


def read_thresholds(api: Api, node: str, seconds: float) -> Thresholds:
    return api.get(Resource("nodes/proxy", name=node), _Configuration, "/configz", seconds).thresholds


def _bytes(thresholds: Mapping[str, str], signal: str, capacity: int) -> int:
    text = thresholds.get(signal, "0")
    if not text.endswith("%"):
        return quantity_bytes(text) or 0
    # To kubelet, 100% turns a threshold off, as 0% does.
    return 0 if text == "100%" else int(capacity * (exact_quantity(text[:-1]) or Fraction(0)) / 100)
