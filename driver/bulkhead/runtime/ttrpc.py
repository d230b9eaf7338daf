"""One connection to NRI's socket: the plugin registers, and then answers the runtime's calls one by one."""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from bulkhead.errors import Unavailable
from bulkhead.runtime import framing
from bulkhead.runtime.framing import Channel, Message, Type
from bulkhead.runtime.generated import nri_pb2 as nri

_UNIMPLEMENTED, _UNAVAILABLE = 12, 14
_PLUGIN_INDEX = "90"  # plugins are called in this order, and a later one sees the mounts that the earlier ones left

Answer = Callable[[str, bytes], bytes | None]  # given a method and its payload; None if there is no such method


class Refused(Exception):
    """An answer that fails the runtime's operation. Kubelet retries the operation."""


class Connection:
    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(str(path))
        except OSError as error:
            self._socket.close()
            raise Unavailable(
                f"the driver cannot reach NRI at {path} ({error.strerror}); layers need containerd with NRI on, "
                "as it is by default from 2.0, and --nri-socket (chart value layers.nriSocket) set to its socket"
            ) from None

    def close(self) -> None:
        self._socket.close()

    def finish(self) -> None:
        """Make `serve` return once it has answered the current call. Any thread can call this."""
        with suppress(OSError):  # it is closed already
            self._socket.shutdown(socket.SHUT_RD)

    def is_open(self) -> bool:
        """False once the runtime has dropped the plugin, and so has gone on without its answer."""
        try:
            poller = select.poll()
            poller.register(self._socket, select.POLLRDHUP)
        except ValueError:  # it was closed on this side
            return False
        return not poller.poll(0)

    def serve(self, name: str, answer: Answer) -> None:
        """Returns when the runtime closes the connection."""
        registration = nri.Registration(name=name, index=_PLUGIN_INDEX).SerializeToString()
        request = nri.Request(service="nri.pkg.api.v1alpha1.Runtime", method="RegisterPlugin", payload=registration)
        decoder = framing.Decoder()
        try:
            self._send(Message(Channel.PLUGIN, 1, Type.REQUEST, request.SerializeToString()))
            while data := self._socket.recv(2**16):
                for message in decoder.feed(data):
                    self._take(message, answer)
        except DecodeError:
            raise framing.not_nri("a malformed message") from None
        except ConnectionError:
            pass

    def _take(self, message: Message, answer: Answer) -> None:
        if (message.channel, message.type) == (Channel.RUNTIME, Type.REQUEST):
            request = nri.Request.FromString(message.body)
            try:
                payload = answer(request.method, request.payload)
                status = nri.Status(code=_UNIMPLEMENTED if payload is None else 0)
            except Refused as refusal:
                payload, status = None, nri.Status(code=_UNAVAILABLE, message=str(refusal))
            response = nri.Response(status=status, payload=payload or b"")
            self._send(Message(Channel.RUNTIME, message.stream, Type.RESPONSE, response.SerializeToString()))
        elif (message.channel, message.type) == (Channel.PLUGIN, Type.RESPONSE):
            status = nri.Response.FromString(message.body).status
            if status.code:
                raise Unavailable(f"the runtime refuses the driver as an NRI plugin: {status.message}")

    def _send(self, message: Message) -> None:
        self._socket.sendall(framing.encode(message))
