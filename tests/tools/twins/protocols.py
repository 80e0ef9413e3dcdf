"""Just enough of a server's HTTP/1 and HTTP/2 to answer one request at a time, well or badly."""

import re
import socket
import struct
from http import HTTPStatus

from twins.cases import Case

ETAG = '"1"'


class Peer:
    def __init__(self, connection: socket.socket, case: Case) -> None:
        self._send, self._case = connection.sendall, case
        self._input = connection.makefile("rb")

    def close(self) -> None:
        self._input.close()

    def _read(self, count: int) -> bytes:
        if len(data := self._input.read(count)) < count:
            raise EOFError
        return data


class Http1(Peer):
    START_OF_HEAD = b"HTTP/1.1 200 OK\r\nContent-Le"

    def _line(self) -> str:
        if not (line := self._input.readline()).endswith(b"\n"):
            raise EOFError
        return line.decode("latin-1").strip()

    def _fields(self) -> dict[str, str]:
        lines = (line.partition(":") for line in iter(self._line, ""))
        return {name.lower(): value.strip() for name, _, value in lines}

    def read_head(self) -> bool:
        self._request_line, self._request = self._line(), self._fields()
        return True

    def read_body(self) -> bytes | None:
        """`None` if this is not the request that the client made."""
        if "expect" in self._request and not self._case.ignores_expect:
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = self._read(int(self._request.get("content-length", 0)))
        if "transfer-encoding" in self._request:
            while size := int(self._line(), 16):
                body += self._read(size + 2)[:-2]
            self._fields()
        is_same = self._request_line == f"{self._case.method} {self._case.target} HTTP/1.1"
        return body if is_same else None

    def send_warm_up(self) -> None:
        self._send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    def send_head(self, status: int) -> bytes:
        """Returns the body that is to follow."""
        case, body, lines = self._case, self._case.body(status), []
        if case.resumable and status == 200:
            lines += [f"ETag: {ETAG}", "Accept-Ranges: bytes"]
            asked = re.fullmatch(r"bytes=(\d+)-", self._request.get("range", ""))
            if asked and (start := int(asked[1])) < len(body):
                lines.append(f"Content-Range: bytes {start}-{len(body) - 1}/{len(body)}")
                status, body = 206, body[start:]

        has_body = case.method != "HEAD" and status not in (204, 304)
        self._is_chunked = has_body and case.framing in ("chunks", "trailers")
        self._stays_open = case.framing not in ("close", "http/1.0") and not case.answers_early
        if self._is_chunked:
            lines.append("Transfer-Encoding: chunked")
        elif has_body and case.framing == "length":
            lines += [f"Content-Length: {len(body)}"] * (1 + (case.quirk == "repeated length"))
        if not self._stays_open and case.framing != "http/1.0":
            lines.append("Connection: close")
        lines += {
            "folded line": ["X-Long: one", " two"],
            "space before a colon": ["X-Padded : 1"],
        }.get(case.quirk, [])

        version = "HTTP/1.0" if case.framing == "http/1.0" else "HTTP/1.1"
        reason = "" if case.quirk == "no reason" else f" {HTTPStatus(status).phrase}"
        line_end = "\n" if case.quirk == "bare LF in the head" else "\r\n"
        head = line_end.join([f"{version} {status}{reason}", *lines, "", ""])
        if case.quirk == "interim response":
            head = "HTTP/1.1 100 Continue\r\n\r\n" + head
        self._send(head.encode())
        return body

    def _chunk(self, data: bytes) -> None:
        line_end = b"\n" if self._case.quirk == "bare LF in chunks" else b"\r\n"
        is_trailed = not data and self._case.framing == "trailers"
        content = b"X-Sum: 1" + line_end if is_trailed else data
        self._send(b"%x" % len(data) + line_end + content + line_end)

    def send_data(self, data: bytes) -> None:
        if data:
            (self._chunk if self._is_chunked else self._send)(data)

    def send_end(self) -> bool:
        """Returns whether the connection stays open."""
        if self._is_chunked:
            self._chunk(b"")
        return self._stays_open


DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INTERNAL_ERROR = 2
MAX_FRAME = 16_384
LARGEST_UPLOAD = 1 << 30


class Http2(Peer):
    """It never decodes a request's head. The case says what is in it."""

    START_OF_HEAD = b"\x00\x00\x20\x01"

    def __init__(self, connection: socket.socket, case: Case) -> None:
        super().__init__(connection, case)
        self._stream = 0
        self._read(len(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
        initial_window_size = 4
        self._frame(SETTINGS, 0, struct.pack("!HI", initial_window_size, LARGEST_UPLOAD))
        self._frame(WINDOW_UPDATE, 0, struct.pack("!I", LARGEST_UPLOAD))

    def _frame(self, kind: int, flags: int, payload: bytes) -> None:
        stream = self._stream if kind in (DATA, HEADERS, RST_STREAM) else 0
        self._send(len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload)

    def _next_frame(self) -> tuple[int, int, int, bytes]:
        length = int.from_bytes(self._read(3))
        kind, flags, stream = struct.unpack("!BBI", self._read(6))
        payload = self._read(length)
        if kind in (SETTINGS, PING) and not flags & ACK:
            self._frame(kind, ACK, payload if kind == PING else b"")
        return kind, flags, stream, payload

    def read_head(self) -> bool:
        while True:
            kind, flags, stream, _ = self._next_frame()
            if kind == HEADERS and stream > self._stream:
                self._stream, self._has_ended = stream, bool(flags & END_STREAM)
                return True

    def read_body(self) -> bytes | None:
        if self._case.expect and not self._case.ignores_expect:
            self._fields({":status": "100"}, 0)
        pieces = []
        while not self._has_ended:
            kind, flags, stream, payload = self._next_frame()
            if stream == self._stream and kind == RST_STREAM:
                raise EOFError
            if stream == self._stream and kind in (DATA, HEADERS):
                pieces += [payload] * (kind == DATA)
                self._has_ended = bool(flags & END_STREAM)
        return b"".join(pieces)

    def _fields(self, fields: dict[str, str], flags: int) -> None:
        # HPACK's literal form: a zero, and then the name and the value, each after its length.
        literals = (f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items())
        self._frame(HEADERS, END_HEADERS | flags, "".join(literals).encode())

    def send_warm_up(self) -> None:
        self._fields({":status": "200"}, END_STREAM)

    def send_head(self, status: int) -> bytes:
        body, fields = self._case.body(status), {":status": str(status)}
        if self._case.resumable and status == 200:
            fields["etag"] = ETAG
        if body and self._case.framing == "length":
            fields["content-length"] = str(len(body))
        self._is_trailed = bool(body) and self._case.framing == "trailers"
        self._fields(fields, 0)
        return body

    def send_data(self, data: bytes) -> None:
        for start in range(0, len(data), MAX_FRAME):
            self._frame(DATA, 0, data[start : start + MAX_FRAME])

    def send_end(self) -> bool:
        if self._is_trailed:
            self._fields({"x-sum": "1"}, END_STREAM)
        else:
            self._frame(DATA, END_STREAM, b"")
        return True

    def reset_stream(self) -> None:
        self._frame(RST_STREAM, 0, struct.pack("!I", INTERNAL_ERROR))
