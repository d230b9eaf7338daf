"""The CSI Controller service, for the claims of this node alone."""

from collections.abc import Sequence

from google.protobuf.wrappers_pb2 import Int64Value

from bulkhead.errors import Conflict, InvalidRequest, NoRoom, NotPossible, StaleToken, UnsupportedOption
from bulkhead.model import ClaimRequest, Record
from bulkhead.rpc import fields
from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.rpc.generated.csi_pb2_grpc import ControllerServicer
from bulkhead.rpc.plugin import Plugin
from bulkhead.volumes.request.storage_class import is_of_class
from bulkhead.volumes.service import VolumeService
from bulkhead.volumes.store.keys import claim_id, is_claim_id

_Rpc = csi.ControllerServiceCapability.RPC
_CAPABILITIES = (_Rpc.CREATE_DELETE_VOLUME, _Rpc.LIST_VOLUMES, _Rpc.GET_CAPACITY, _Rpc.SINGLE_NODE_MULTI_WRITER)


class Controller(ControllerServicer):
    def __init__(self, plugin: Plugin, volumes: VolumeService) -> None:
        self._plugin = plugin
        self._volumes = volumes

    def CreateVolume(self, request: csi.CreateVolumeRequest, context: object) -> csi.CreateVolumeResponse:
        name = fields.identifier("name", request.name)
        try:
            fs_type = _fs_type_of(request.volume_capabilities)
        except NotPossible as error:
            raise InvalidRequest(str(error)) from None
        if request.HasField("volume_content_source"):
            raise InvalidRequest("snapshots and clones are not supported; remove the claim's dataSource")
        if request.mutable_parameters:
            raise InvalidRequest("mutable parameters are not supported; remove the claim's volumeAttributesClassName")
        requisite = request.accessibility_requirements.requisite
        if requisite and not any(map(self._includes_this_node, requisite)):
            if any(each.id == claim_id(name) for each in self._volumes.claims()):
                raise Conflict(f"a volume of that name exists on {self._plugin.node_id}; use another name")
            raise NoRoom(
                f"this instance makes volumes only on {self._plugin.node_id}; run the provisioner on each node"
            )
        capacity = request.capacity_range
        volume = self._volumes.create_claim(
            ClaimRequest(name, dict(request.parameters), fs_type, capacity.required_bytes, capacity.limit_bytes)
        )
        return csi.CreateVolumeResponse(volume=self._describe(volume))

    def DeleteVolume(self, request: csi.DeleteVolumeRequest, context: object) -> csi.DeleteVolumeResponse:
        self._volumes.delete_claim(fields.required("volume_id", request.volume_id))
        return csi.DeleteVolumeResponse()

    def ValidateVolumeCapabilities(
        self, request: csi.ValidateVolumeCapabilitiesRequest, context: object
    ) -> csi.ValidateVolumeCapabilitiesResponse:
        volume_id = fields.required("volume_id", request.volume_id)
        try:
            fs_type, unserved = _fs_type_of(request.volume_capabilities), ""
        except (NotPossible, UnsupportedOption) as error:
            fs_type, unserved = "", str(error)
        volume = self._volumes.claim(volume_id)
        if fs_type not in ("", volume.spec.fs_type):
            unserved = f"the volume is {volume.spec.fs_type}"
        elif request.mutable_parameters or (request.parameters and not is_of_class(volume, request.parameters)):
            unserved = "the volume was made with other parameters"
        if unserved:
            return csi.ValidateVolumeCapabilitiesResponse(message=unserved)
        return csi.ValidateVolumeCapabilitiesResponse(
            confirmed=csi.ValidateVolumeCapabilitiesResponse.Confirmed(
                volume_capabilities=request.volume_capabilities, parameters=request.parameters
            )
        )

    def ListVolumes(self, request: csi.ListVolumesRequest, context: object) -> csi.ListVolumesResponse:
        """A token is the id that its page starts at, so it holds while volumes come and go."""
        if request.max_entries < 0:
            raise InvalidRequest("max_entries cannot be negative; give 0 for no limit")
        if request.starting_token and not is_claim_id(request.starting_token):
            raise StaleToken("starting_token is not one that this driver gave; list again without it")
        claims = self._volumes.claims()
        rest = sorted((each for each in claims if each.id >= request.starting_token), key=lambda each: each.id)
        count = request.max_entries or len(rest)
        return csi.ListVolumesResponse(
            entries=[csi.ListVolumesResponse.Entry(volume=self._describe(each)) for each in rest[:count]],
            next_token=rest[count].id if len(rest) > count else "",
        )

    def GetCapacity(self, request: csi.GetCapacityRequest, context: object) -> csi.GetCapacityResponse:
        try:
            fs_type = _fs_type_of(request.volume_capabilities) if request.volume_capabilities else ""
        except (NotPossible, UnsupportedOption):
            return csi.GetCapacityResponse(available_capacity=0)
        if not self._includes_this_node(request.accessible_topology):
            return csi.GetCapacityResponse(available_capacity=0)
        available, largest, smallest = self._volumes.claim_room(request.parameters, fs_type)
        return csi.GetCapacityResponse(
            available_capacity=available,
            maximum_volume_size=Int64Value(value=largest),
            minimum_volume_size=Int64Value(value=smallest),
        )

    def ControllerGetCapabilities(
        self, request: csi.ControllerGetCapabilitiesRequest, context: object
    ) -> csi.ControllerGetCapabilitiesResponse:
        return csi.ControllerGetCapabilitiesResponse(
            capabilities=[csi.ControllerServiceCapability(rpc=_Rpc(type=each)) for each in _CAPABILITIES]
        )

    def _includes_this_node(self, topology: csi.Topology) -> bool:
        return all(topology.segments.get(key, value) == value for key, value in self._plugin.topology.items())

    def _describe(self, volume: Record) -> csi.Volume:
        return csi.Volume(
            volume_id=volume.id,
            capacity_bytes=volume.spec.size,
            accessible_topology=[csi.Topology(segments=self._plugin.topology)],
        )


def _fs_type_of(capabilities: Sequence[csi.VolumeCapability]) -> str:
    if not capabilities:
        raise InvalidRequest("volume_capabilities is missing; give at least one")
    fs_types = {fields.capability(each).fs_type for each in capabilities} - {""}
    if len(fs_types) > 1:
        raise NotPossible("the capabilities name several file systems; name one")
    return fs_types.pop() if fs_types else ""
