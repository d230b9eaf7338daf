"""Kubelet's arithmetic for a pod's limits and requests, and the ceiling that it puts on a memory emptyDir."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.model import MemoryCeiling
from bulkhead.quantity import MAX_BYTES, exact_quantity
from bulkhead.schema import Container, PodSpec

_MEMORY = "memory"
_STORAGE = "ephemeral-storage"

# Before this release kubelet does not notice that an init container has no limit if a sidecar before it has one.
_CHECKS_EACH_INIT_CONTAINER = (1, 37)


@dataclass(frozen=True, slots=True)
class MemoryLimit:
    size: int
    has_gap: bool = False  # an init container or sidecar has no limit of its own, behind a sidecar that has one


def disk_resource(driver_name: str) -> str:
    """The name of the extended resource by which pods request inline Disk volumes."""
    return f"{driver_name}/disk"


def memory_limit(spec: PodSpec) -> MemoryLimit | None:
    """The limit of the pod's cgroup. There is none unless the pod as a whole, or every container, has one."""
    if _MEMORY in spec.resources.limits:
        whole = _amount(spec.resources.limits, _MEMORY)
        return MemoryLimit(_with_overhead(spec, _MEMORY, whole)) if whole else None

    def limit(container: Container) -> Fraction:
        return _amount(container.resources.limits, _MEMORY)

    running, starting = _stages(spec, limit)
    if not (running and all(map(limit, spec.containers)) and all(starting)):
        return None
    size = _with_overhead(spec, _MEMORY, max([running, *starting]))
    return MemoryLimit(size, has_gap=not all(map(limit, spec.init_containers)))


def storage_limit(spec: PodSpec) -> int | None:
    """That of the pod as a whole. Otherwise the pod has one if any container has, and the others add nothing."""
    if _STORAGE in spec.resources.limits:
        whole = _amount(spec.resources.limits, _STORAGE)
        return _with_overhead(spec, _STORAGE, whole) if whole else 0
    if not any(_STORAGE in each.resources.limits for each in spec.containers + spec.init_containers):
        return None
    running, starting = _stages(spec, lambda container: _amount(container.resources.limits, _STORAGE))
    peak = max([running, *starting])
    return _with_overhead(spec, _STORAGE, peak) if peak else 0


def container_storage_limit(container: Container) -> int | None:
    return min(math.ceil(_amount(container.resources.limits, _STORAGE)), MAX_BYTES) or None


def request(spec: PodSpec, resource: str) -> int:
    running, starting = _stages(spec, lambda container: _amount(container.resources.requests, resource))
    return _with_overhead(spec, resource, max([running, *starting]))


def memory_ceiling(limit: MemoryLimit | None, allocatable: int, kubelet_version: tuple[int, int]) -> MemoryCeiling:
    if limit is None or limit.size > allocatable or (limit.has_gap and kubelet_version >= _CHECKS_EACH_INIT_CONTAINER):
        return MemoryCeiling(allocatable, "the node's allocatable memory")
    return pod_ceiling(limit)


def pod_ceiling(limit: MemoryLimit) -> MemoryCeiling:
    return MemoryCeiling(limit.size, "the pod's memory limit")


def _stages(spec: PodSpec, amount: Callable[[Container], Fraction]) -> tuple[Fraction, list[Fraction]]:
    """What the pod takes once it runs, and as each init container starts beside the sidecars before it."""
    sidecars, starting = Fraction(0), []
    for container in spec.init_containers:
        starting.append(sidecars + amount(container))
        if container.restart_policy == "Always":
            sidecars = starting[-1]
    return sum(map(amount, spec.containers), sidecars), starting


def _with_overhead(spec: PodSpec, resource: str, amount: Fraction) -> int:
    return min(math.ceil(amount + _amount(spec.overhead, resource)), MAX_BYTES)


def _amount(resources: Mapping[str, str], resource: str) -> Fraction:
    if resource not in resources:
        return Fraction(0)
    # The API server has checked the quantity, so one that is too long to read is enormous.
    amount = exact_quantity(resources[resource])
    return Fraction(MAX_BYTES) if amount is None else amount
