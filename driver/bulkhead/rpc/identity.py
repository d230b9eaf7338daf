"""The CSI Identity service."""

from google.protobuf.wrappers_pb2 import BoolValue

from bulkhead import __version__
from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.rpc.generated.csi_pb2_grpc import IdentityServicer
from bulkhead.rpc.plugin import Plugin
from bulkhead.volumes.health import DataDirHealth

_Service = csi.PluginCapability.Service
_Expansion = csi.PluginCapability.VolumeExpansion


class Identity(IdentityServicer):
    def __init__(self, plugin: Plugin, data_dir: DataDirHealth) -> None:
        self._plugin = plugin
        self._data_dir = data_dir

    def GetPluginInfo(self, request: csi.GetPluginInfoRequest, context: object) -> csi.GetPluginInfoResponse:
        return csi.GetPluginInfoResponse(name=self._plugin.name, vendor_version=__version__)

    def GetPluginCapabilities(
        self, request: csi.GetPluginCapabilitiesRequest, context: object
    ) -> csi.GetPluginCapabilitiesResponse:
        services = (
            [_Service.CONTROLLER_SERVICE, _Service.VOLUME_ACCESSIBILITY_CONSTRAINTS] if self._plugin.controller else []
        )
        capabilities = [csi.PluginCapability(service=_Service(type=service)) for service in services]
        if self._plugin.expands:
            capabilities.append(csi.PluginCapability(volume_expansion=_Expansion(type=_Expansion.ONLINE)))
        return csi.GetPluginCapabilitiesResponse(capabilities=capabilities)

    def Probe(self, request: csi.ProbeRequest, context: object) -> csi.ProbeResponse:
        self._data_dir.check(only_curable=False)
        return csi.ProbeResponse(ready=BoolValue(value=True))
