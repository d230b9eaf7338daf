"""A client for a CSI socket, which calls as kubelet does."""

from collections.abc import Mapping
from pathlib import Path

import grpc

from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.rpc.generated.csi_pb2_grpc import ControllerStub, IdentityStub, NodeStub

CallFailed = grpc.RpcError

_TIMEOUT = 120


class Client:
    def __init__(self, socket: Path) -> None:
        # Without a pool of its own, a channel inherits the back-off of an earlier one to the same path.
        self._channel = grpc.insecure_channel(f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)])
        self.identity = IdentityStub(self._channel)
        self.node = NodeStub(self._channel)
        self.controller = ControllerStub(self._channel)

    def publish(self, volume_id: str, target: Path, attributes: Mapping[str, str], fs_type: str = "") -> None:
        """Publish an inline volume."""
        request = csi.NodePublishVolumeRequest(
            volume_id=volume_id,
            target_path=str(target),
            volume_context={"csi.storage.k8s.io/ephemeral": "true", **attributes},
            volume_capability=csi.VolumeCapability(
                mount=csi.VolumeCapability.MountVolume(fs_type=fs_type),
                access_mode=csi.VolumeCapability.AccessMode(mode=csi.VolumeCapability.AccessMode.SINGLE_NODE_WRITER),
            ),
        )
        self.node.NodePublishVolume(request, timeout=_TIMEOUT)

    def unpublish(self, volume_id: str, target: Path) -> None:
        request = csi.NodeUnpublishVolumeRequest(volume_id=volume_id, target_path=str(target))
        self.node.NodeUnpublishVolume(request, timeout=_TIMEOUT)

    def stats(self, volume_id: str, target: Path) -> csi.NodeGetVolumeStatsResponse:
        request = csi.NodeGetVolumeStatsRequest(volume_id=volume_id, volume_path=str(target))
        return self.node.NodeGetVolumeStats(request, timeout=_TIMEOUT)

    def close(self) -> None:
        self._channel.close()
