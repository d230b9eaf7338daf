"""NRI's framing, and the connection above it, under seeded random input."""

import random
import socket
import struct
import threading
from contextlib import closing, suppress

import pytest

from bulkhead.errors import Unavailable
from bulkhead.runtime import framing
from bulkhead.runtime.framing import LONGEST_MESSAGE, Decoder, Message
from bulkhead.runtime.generated import nri_pb2 as nri
from bulkhead.runtime.ttrpc import Connection

SEEDS = range(200)


def frame(channel, data):
    return struct.pack(">II", channel, len(data)) + data


def pieces(data, rng):
    cuts = sorted(rng.randint(0, len(data)) for _ in range(rng.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def traffic(rng, body):
    """Messages of each channel, and their bytes in frames of any length, with the channels interleaved."""
    messages, frames = {}, {}
    for channel in (1, 2):
        messages[channel] = [Message(channel, 2 * n + 1, channel, body()) for n in range(rng.randrange(6))]
        stream = b"".join(
            struct.pack(">IIBB", len(it.body), it.stream, it.type, 0) + it.body for it in messages[channel]
        )
        frames[channel] = [frame(channel, each) for each in pieces(stream, rng)]
    order = [channel for channel in frames for _ in frames[channel]]
    rng.shuffle(order)
    return messages, b"".join(frames[channel].pop(0) for channel in order)


def spoiled(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
    return bytes(data)


def test_a_message_has_these_bytes():
    assert framing.encode(Message(2, 1, 1, b"hi")).hex(" ", -4) == "00000002 0000000c 00000002 00000001 01006869"


def test_messages_come_whole_and_in_order_however_the_bytes_are_cut():
    for seed in SEEDS:
        rng, decoder = random.Random(seed), Decoder()
        sent, data = traffic(rng, lambda rng=rng: rng.randbytes(rng.choice([0, 1, 10, 70000])))
        received = [message for piece in pieces(data, rng) for message in decoder.feed(piece)]
        assert {channel: [it for it in received if it.channel == channel] for channel in sent} == sent, seed


def test_the_longest_message_is_taken():
    message = Message(1, 1, 1, bytes(LONGEST_MESSAGE))
    assert Decoder().feed(framing.encode(message)) == [message]


@pytest.mark.parametrize(
    "data",
    [
        frame(3, b""),
        struct.pack(">II", 1, LONGEST_MESSAGE + 11),
        frame(1, struct.pack(">IIBB", LONGEST_MESSAGE + 1, 1, 1, 0)),
        b"HTTP/1.1 400 Bad Request\r\n",
    ],
    ids=["a third channel", "a long frame", "a long message", "another protocol"],
)
def test_what_is_not_nri_is_refused_before_its_body_is_waited_for(data):
    with pytest.raises(Unavailable, match=r"not NRI; check --nri-socket"):
        Decoder().feed(data)


def converse(path, data, answer):
    """Send `data` to a connection and close. Returns what it sent."""
    received = bytearray()

    def runtime():
        with listener.accept()[0] as peer, suppress(ConnectionError):
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            while more := peer.recv(2**16):
                received.extend(more)

    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        (thread := threading.Thread(target=runtime)).start()
        try:
            with closing(Connection(path)) as connection:
                connection.serve("bulkhead.csi", answer)
        finally:
            thread.join()
    return Decoder().feed(bytes(received))


def test_it_registers_and_answers_each_call_in_its_stream(tmp_path):
    calls = [nri.Request(method=method, payload=b"echo").SerializeToString() for method in ("Known", "Newer")]
    data = b"".join(framing.encode(Message(1, stream, 1, call)) for stream, call in zip((5, 7), calls, strict=True))
    registration, *answers = converse(tmp_path / "s", data, lambda method, it: it if method == "Known" else None)
    assert nri.Request.FromString(registration.body).method == "RegisterPlugin"
    responses = {each.stream: nri.Response.FromString(each.body) for each in answers}
    assert {stream: (it.status.code, it.payload) for stream, it in responses.items()} == {5: (0, b"echo"), 7: (12, b"")}


def test_spoiled_traffic_ends_the_connection_with_a_message_or_is_served(tmp_path):
    def answer(_, payload):
        return nri.Listing.FromString(payload).SerializeToString()

    listing = nri.Listing(containers=[nri.Container(id="0123", name="main")]).SerializeToString()
    call, refusals = nri.Request(method="Synchronize", payload=listing).SerializeToString(), set()
    for seed in SEEDS:
        rng = random.Random(seed)
        data = b"".join(framing.encode(Message(1, 2 * n + 1, 1, call)) for n in range(3))
        try:
            converse(tmp_path / "s", spoiled(data, rng), answer)
        except Unavailable as error:
            refusals.add(" ".join(str(error).split()[3:5]))
    assert refusals == {"a frame", "a message", "a malformed"}
