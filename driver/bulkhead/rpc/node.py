"""The CSI Node service."""

from collections.abc import Mapping

import grpc

from bulkhead.errors import InvalidRequest, NotPossible
from bulkhead.model import PodRef, Publication, PublishRequest
from bulkhead.quantity import format_bytes
from bulkhead.rpc import fields
from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.rpc.generated.csi_pb2_grpc import NodeServicer
from bulkhead.rpc.plugin import Plugin
from bulkhead.rpc.status import one_line
from bulkhead.usage.snapshot import Sample
from bulkhead.usage.volume_stats import VolumeStats
from bulkhead.volumes.empty_dirs import name_of
from bulkhead.volumes.request.values import SIZE, SIZE_IN_BYTES
from bulkhead.volumes.service import VolumeService

_Rpc = csi.NodeServiceCapability.RPC
_CAPABILITIES = (_Rpc.GET_VOLUME_STATS, _Rpc.VOLUME_CONDITION, _Rpc.VOLUME_MOUNT_GROUP)
_KUBELET = "csi.storage.k8s.io/"
_MOST_LOGGED = 8  # of the volumes of one gate; a client drops an answer whose details are too long


class Node(NodeServicer):
    def __init__(self, plugin: Plugin, volumes: VolumeService, stats: VolumeStats) -> None:
        self._plugin = plugin
        self._stats = stats
        self._volumes = volumes
        served: tuple[_Rpc.Type.ValueType, ...] = (
            (*_CAPABILITIES, _Rpc.SINGLE_NODE_MULTI_WRITER) if plugin.controller else _CAPABILITIES
        )
        served = (*served, _Rpc.EXPAND_VOLUME) if plugin.expands else served
        # Kubelet asks for this before nearly every other call.
        self._capabilities = csi.NodeGetCapabilitiesResponse(
            capabilities=[csi.NodeServiceCapability(rpc=_Rpc(type=each)) for each in served]
        )

    def NodePublishVolume(
        self, request: csi.NodePublishVolumeRequest, context: object
    ) -> csi.NodePublishVolumeResponse:
        volume_id = fields.identifier("volume_id", request.volume_id)
        target = fields.target_path(request.target_path)
        capability = fields.capability(request.volume_capability)
        attributes = dict(request.volume_context)
        publication = Publication(
            str(target), request.readonly, capability.access, capability.flags, _pod(attributes), name_of(target)
        )
        self._volumes.publish(
            PublishRequest(
                volume_id, publication, _is_inline(attributes), attributes, capability.fs_type, capability.group
            )
        )
        return csi.NodePublishVolumeResponse()

    def NodeUnpublishVolume(
        self, request: csi.NodeUnpublishVolumeRequest, context: grpc.ServicerContext
    ) -> csi.NodeUnpublishVolumeResponse:
        volume_id, target = fields.required("volume_id", request.volume_id), fields.target_path(request.target_path)
        with self._stats.last_readings(volume_id, target) as last:
            self._volumes.unpublish(volume_id, target)
        if last:  # for the call's log line, since the request names no pod
            context.set_details("; ".join(_describe(*each) for each in last[:_MOST_LOGGED]))
        return csi.NodeUnpublishVolumeResponse()

    def NodeGetVolumeStats(
        self, request: csi.NodeGetVolumeStatsRequest, context: object
    ) -> csi.NodeGetVolumeStatsResponse:
        stats = self._stats.stats(
            fields.required("volume_id", request.volume_id), fields.required("volume_path", request.volume_path)
        )
        usage = stats.usage
        return csi.NodeGetVolumeStatsResponse(
            usage=[
                csi.VolumeUsage(
                    unit=csi.VolumeUsage.BYTES, total=usage.capacity, used=usage.used, available=usage.available
                ),
                csi.VolumeUsage(
                    unit=csi.VolumeUsage.INODES,
                    total=usage.inodes,
                    used=usage.inodes_used,
                    available=usage.inodes - usage.inodes_used,
                ),
            ],
            volume_condition=csi.VolumeCondition(abnormal=stats.fault is not None, message=stats.fault or "healthy"),
        )

    def NodeExpandVolume(self, request: csi.NodeExpandVolumeRequest, context: object) -> csi.NodeExpandVolumeResponse:
        volume_id, wanted = fields.required("volume_id", request.volume_id), request.capacity_range
        fields.required("volume_path", request.volume_path)
        if request.HasField("volume_capability"):
            try:
                fields.capability(request.volume_capability)
            except NotPossible as error:
                raise InvalidRequest(str(error)) from None
        volume = self._volumes.grow_claim(volume_id, wanted.required_bytes, wanted.limit_bytes)
        return csi.NodeExpandVolumeResponse(capacity_bytes=volume.spec.size)

    def NodeGetCapabilities(
        self, request: csi.NodeGetCapabilitiesRequest, context: object
    ) -> csi.NodeGetCapabilitiesResponse:
        return self._capabilities

    def NodeGetInfo(self, request: csi.NodeGetInfoRequest, context: object) -> csi.NodeGetInfoResponse:
        topology = csi.Topology(segments=self._plugin.topology) if self._plugin.controller else None
        return csi.NodeGetInfoResponse(node_id=self._plugin.node_id, accessible_topology=topology)


def _describe(publication: Publication, sample: Sample) -> str:
    pod = publication.pod
    names = one_line(f"pod={pod.namespace}/{pod.name} name={publication.name} ", 600) if pod else ""
    size, peak = sample.record.spec.size, sample.peak
    return f"{names}size={format_bytes(size)} peak={format_bytes(peak.used)} peak_inodes={peak.inodes_used}"


def _is_inline(attributes: Mapping[str, str]) -> bool:
    ephemeral = attributes.get(_KUBELET + "ephemeral")
    return SIZE_IN_BYTES in attributes or SIZE in attributes if ephemeral is None else ephemeral.strip() == "true"


def _pod(attributes: Mapping[str, str]) -> PodRef | None:
    namespace, name, uid = (attributes.get(f"{_KUBELET}pod.{field}", "") for field in ("namespace", "name", "uid"))
    return PodRef(namespace, name, uid) if namespace and name and uid else None
