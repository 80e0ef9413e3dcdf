"""Asks a running abide whether it would resend a request after a given error."""

import http.client
import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@dataclass
class Request:
    method: str
    host: str
    target: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Response:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


class Upstream(ThreadingHTTPServer):
    """Gives every request the same response."""

    response = Response(200)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Upstream

    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.response
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer


@dataclass
class Proxy:
    upstream: Upstream
    connection: http.client.HTTPConnection

    def resends(self, request: Request, response: Response) -> bool:
        self.upstream.response = response
        headers = {"Host": request.host, **request.headers}
        self.connection.request(request.method, request.target, request.body, headers)
        answer = self.connection.getresponse()
        answer.read()
        return answer.getheader("Abide-Attempts") == "2"


@contextmanager
def running(abide: Path, preset: Path) -> Iterator[Proxy]:
    """Runs abide on loopback with the preset in the given file, so that no rebuild is needed."""
    with Upstream(("127.0.0.1", 0), Handler) as upstream, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        port = free_port()
        settings = {
            "url": f"http://127.0.0.1:{upstream.server_port}",
            "listen": port,
            "presets": [str(preset)],
            "retry": {"max_attempts": 2, "backoff": {"initial": "1ms"}, "budget": "none"},
        }
        config = Path(folder, "abide.yaml")
        top = {"admin": "none", "data_dir": folder, "log": {"level": "error", "requests": "none"}}
        config.write_text(json.dumps({"upstreams": {"vendor": settings}, **top}))
        with subprocess.Popen([abide, "serve", "--config", config]) as process:
            try:
                yield Proxy(upstream, connect(port, process))
            finally:
                process.kill()
                upstream.shutdown()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def connect(port: int, process: subprocess.Popen[bytes]) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise SystemExit("error: abide did not start")
