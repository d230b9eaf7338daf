"""Finding a container's directories in containerd's root. Every path is checked before it is used."""

import os
import re
from contextlib import suppress
from pathlib import Path

import grpc

from bulkhead.errors import NotFound, NotPossible, Unavailable
from bulkhead.runtime.generated import containerd_pb2, containerd_pb2_grpc
from bulkhead.volumes.propagation import reaches_the_node
from bulkhead.volumes.snapshot_dir import UPPER, WORK

_NAMESPACE = (("containerd-namespace", "k8s.io"),)
_WRONG_ROOT = "set --containerd-root (chart value layers.containerdRoot) to the `root` in containerd's configuration"
_CHECK_TIMEOUT = 5.0


class Containerd:
    def __init__(self, socket: Path, root: Path) -> None:
        self._socket = socket
        self._root = root
        self._snapshots = root / "io.containerd.snapshotter.v1.overlayfs" / "snapshots"
        self._channel = grpc.insecure_channel(f"unix://{socket}")
        self._stub = containerd_pb2_grpc.SnapshotsStub(self._channel)

    def close(self) -> None:
        self._channel.close()

    def verify(self) -> None:
        """Raise unless containerd answers, and a mount on one of its snapshots would reach it."""
        with suppress(NotFound):
            self._mounts("no-such-container", _CHECK_TIMEOUT)
        if not self._snapshots.is_dir():
            raise NotPossible(f"{self._snapshots} is missing; layers need the overlayfs snapshotter, or {_WRONG_ROOT}")
        if not reaches_the_node(self._snapshots):
            raise NotPossible(
                f"a mount in {self._root} would not propagate to containerd; mount that directory into the driver's "
                "container with mountPropagation Bidirectional, and make it shared with `mount --make-rshared`"
            )

    def snapshots_device(self) -> int:
        return os.stat(self._snapshots).st_dev

    def snapshot_of(self, container_id: str, timeout: float) -> Path:
        mounts = self._mounts(container_id, timeout).mounts
        if [each.type for each in mounts] != ["overlay"]:
            raise NotPossible("its root is not an overlay, as when its image has no layers")
        options = {key: value for key, _, value in (each.partition("=") for each in mounts[0].options)}
        upper = options.get("upperdir", "")
        found = re.fullmatch(rf"({re.escape(str(self._snapshots))}/[0-9]+)/{UPPER}", upper)
        if not found or options.get("workdir") != f"{found[1]}/{WORK}" or os.path.islink(found[1]):
            raise NotPossible(f"containerd keeps it outside {self._snapshots}; {_WRONG_ROOT}")
        return Path(found[1])

    def volumes_of(self, container_id: str) -> Path:
        """Where it has copied the first contents of the image's VOLUMEs."""
        return self._root / "io.containerd.grpc.v1.cri" / "containers" / container_id / "volumes"

    def _mounts(self, key: str, timeout: float) -> containerd_pb2.MountsResponse:
        request = containerd_pb2.MountsRequest(snapshotter="overlayfs", key=key)
        try:
            response: containerd_pb2.MountsResponse = self._stub.Mounts(request, timeout=timeout, metadata=_NAMESPACE)
        except grpc.RpcError as error:
            # The second is for a snapshotter that is not loaded.
            if error.code() in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT):
                raise NotFound("containerd uses another snapshotter for it than overlayfs, which layers need") from None
            raise Unavailable(
                f"containerd does not answer at {self._socket} ({error.code().name}); check the node's load, "
                "and --containerd-socket (chart value layers.containerdSocket)"
            ) from None
        return response
