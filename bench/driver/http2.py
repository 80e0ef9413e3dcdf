"""Just enough of an HTTP/2 client to open streams, upload within the windows, and never read on."""

import select
import socket
import struct
from collections.abc import Mapping, Sequence

from process import BenchError

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
DEFAULT_WINDOW = 65535
MAX_FRAME = 16384
CONNECTION = 0


def literal(text: str) -> bytes:
    """An HPACK string of under 127 bytes."""
    return bytes([len(text)]) + text.encode()


class Connection:
    """It never tops up its own windows, so a response stalls after 64 KiB."""

    def __init__(self, client: socket.socket) -> None:
        self.socket = client
        self.downloading: set[int] = set()
        """The streams on which a response's body has begun and not ended."""
        self._streams = 0
        self._received = b""
        self._unsent: dict[int, memoryview] = {}
        self._initial_window = DEFAULT_WINDOW
        self._credit = {CONNECTION: 0}
        """What the server has granted, less what was sent, for the connection and each stream."""
        client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(SETTINGS, 0, CONNECTION, b"")

    def open(self, method: str, path: str, headers: Mapping[str, str], body: bytes = b"") -> None:
        stream = 2 * self._streams + 1
        self._streams += 1
        pseudo = {":method": method, ":scheme": "http", ":authority": "localhost", ":path": path}
        fields = {**pseudo, **headers}.items()
        block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields)
        self._send(HEADERS, END_HEADERS | (0 if body else END_STREAM), stream, block)
        self._credit[stream] = 0
        if body:
            self._unsent[stream] = memoryview(body)

    def upload(self) -> None:
        """Sends all that the windows allow."""
        for stream in list(self._unsent):
            while stream in self._unsent and (room := self._room(stream)) > 0:
                body = self._unsent.pop(stream)
                part, rest = body[:room], body[room:]
                self._send(DATA, 0 if rest else END_STREAM, stream, bytes(part))
                self._credit[stream] -= len(part)
                self._credit[CONNECTION] -= len(part)
                if rest:
                    self._unsent[stream] = rest

    def receive(self) -> None:
        if not (data := self.socket.recv(1 << 20)):
            raise BenchError("the proxy closed an HTTP/2 connection")
        self._received += data
        while len(self._received) >= (end := 9 + int.from_bytes(self._received[:3])):
            kind, flags, stream = struct.unpack_from(">BBI", self._received, 3)
            self._handle(kind, flags, stream, self._received[9:end])
            self._received = self._received[end:]

    def _handle(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(INITIAL_WINDOW_SIZE, self._initial_window)
            self._send(SETTINGS, ACK, CONNECTION, b"")
        elif kind == PING and not flags & ACK:
            self._send(PING, ACK, CONNECTION, payload)
        elif kind == WINDOW_UPDATE:
            self._credit[stream] += int.from_bytes(payload)
        elif kind == RST_STREAM or (kind in (DATA, HEADERS) and flags & END_STREAM):
            self._unsent.pop(stream, None)
            self.downloading.discard(stream)
        elif kind == DATA:
            self.downloading.add(stream)
        elif kind == GOAWAY:
            raise BenchError(f"the proxy sent GOAWAY: {payload!r}")

    def _room(self, stream: int) -> int:
        return min(
            MAX_FRAME,
            DEFAULT_WINDOW + self._credit[CONNECTION],
            self._initial_window + self._credit[stream],
        )

    def _send(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(head + payload)


def run_until_stalled(connections: Sequence[Connection]) -> None:
    """Returns once the proxy has sent nothing for a second."""
    by_descriptor = {connection.socket.fileno(): connection for connection in connections}
    with select.epoll() as epoll:
        for connection in connections:
            epoll.register(connection.socket, select.EPOLLIN)
        # The first event of each is the server's SETTINGS, before which nothing is uploaded.
        while events := epoll.poll(1):
            for descriptor, _ in events:
                by_descriptor[descriptor].receive()
                by_descriptor[descriptor].upload()
