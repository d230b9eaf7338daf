"""The bytes on NRI's socket: ttRPC messages, inside the frames of two channels. No I/O.

    frame       channel (4 bytes), length (4), then that many bytes of the channel's stream
    message     length (4 bytes), stream id (4), type (1), flags (1), then that many bytes

Numbers are big-endian. A frame need not hold a whole message.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

from bulkhead.errors import Unavailable

LONGEST_MESSAGE = 4 * 2**20  # ttRPC's own limit

_FRAME, _HEADER = struct.Struct(">II"), struct.Struct(">IIBB")


class Channel(IntEnum):
    """By who makes the calls in it."""

    RUNTIME = 1
    PLUGIN = 2


class Type(IntEnum):
    REQUEST = 1
    RESPONSE = 2


class Message(NamedTuple):
    channel: int
    stream: int
    type: int
    body: bytes


def encode(message: Message) -> bytes:
    data = _HEADER.pack(len(message.body), message.stream, message.type, 0) + message.body
    return _FRAME.pack(message.channel, len(data)) + data


class Decoder:
    def __init__(self) -> None:
        self._socket = bytearray()
        self._channels = {channel.value: bytearray() for channel in Channel}

    def feed(self, data: bytes) -> list[Message]:
        """The messages that these bytes complete. After an error, the connection is of no further use."""
        self._socket += data
        messages = []
        while len(self._socket) >= _FRAME.size:
            channel, length = _FRAME.unpack_from(self._socket)
            if channel not in self._channels or length > _HEADER.size + LONGEST_MESSAGE:
                raise not_nri(f"a frame of {length} bytes in channel {channel}")
            if (frame := _take(self._socket, _FRAME.size, length)) is None:
                break
            self._channels[channel] += frame
            messages += self._messages_in(channel)
        return messages

    def _messages_in(self, channel: int) -> list[Message]:
        buffer, messages = self._channels[channel], []
        while len(buffer) >= _HEADER.size:
            length, stream, kind, _ = _HEADER.unpack_from(buffer)
            if length > LONGEST_MESSAGE:
                raise not_nri(f"a message of {length} bytes")
            if (body := _take(buffer, _HEADER.size, length)) is None:
                break
            messages.append(Message(channel, stream, kind, body))
        return messages


def not_nri(what: str) -> Unavailable:
    return Unavailable(f"the runtime sent {what}, which is not NRI; check --nri-socket (chart value layers.nriSocket)")


def _take(buffer: bytearray, header: int, length: int) -> bytes | None:
    if len(buffer) < header + length:
        return None
    body = bytes(buffer[header : header + length])
    del buffer[: header + length]
    return body
