"""An HTTP/1.1 server for stand-ins, which can go down and come back on the same port."""

import http.client
import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from harness import PATIENCE, free_port

FRAMING = {"connection", "content-length", "transfer-encoding"}


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Response:
    status: int
    body: bytes | Iterator[bytes] = b""
    headers: dict[str, str] = field(default_factory=dict)


App = Callable[[Request], Response]


def json_response(status: int, value: Any, headers: dict[str, str] | None = None) -> Response:
    headers = {"Content-Type": "application/json"} | (headers or {})
    return Response(status, json.dumps(value).encode(), headers)


def relay_to(port: int) -> App:
    """Passes requests to a real server with Host and the other signed headers unchanged."""

    def relay(request: Request) -> Response:
        headers = {k: v for k, v in request.headers.items() if k.lower() != "transfer-encoding"}
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as server:
            server.request(request.method, request.target, request.body, headers)
            response = server.getresponse()
            kept = {k: v for k, v in response.getheaders() if k.lower() not in FRAMING}
            return Response(response.status, response.read(), kept)

    return relay


class Server:
    """Serves an app on loopback, or with `tls` on port 443 of a name from the hosts file.

    An app that raises ConnectionError drops the connection, even in the middle of a body.
    """

    def __init__(
        self,
        app: App,
        tls: tuple[str, ssl.SSLContext] | None = None,
        address: tuple[str, int] | None = None,
    ) -> None:
        self.app = app
        self.context = tls[1] if tls else None
        self._address = (tls[0], 443) if tls else address or ("127.0.0.1", free_port())
        self.url = f"https://{tls[0]}" if tls else "http://{}:{}".format(*self._address)
        self._listener: _Listener | None = None

    def start(self) -> None:
        self._listener = _Listener(self._address, self)
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        """Goes down as a dead process would: open connections end too."""
        if listener := self._listener:
            self._listener = None
            listener.shutdown()
            listener.server_close()
            for connection in listener.connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], owner: Server) -> None:
        super().__init__(address, _Handler)
        self.owner = owner
        self.connections: list[socket.socket] = []

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = super().get_request()
        if context := self.owner.context:
            # The handshake is left to the connection's thread, so a silent peer blocks nobody.
            connection = context.wrap_socket(connection, True, do_handshake_on_connect=False)
        self.connections.append(connection)
        return connection, peer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def _read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self) -> None:
        request = Request(self.command, self.path, self.headers, self._read_body())
        response = self.server.owner.app(request)
        self.log_request(response.status)
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        if isinstance(response.body, bytes):
            self.send_header("Content-Length", str(len(response.body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(response.body)
        elif "Content-Length" in response.headers:
            self.end_headers()
            self.wfile.writelines(response.body)
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in response.body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_LOCK = do_UNLOCK = _answer
