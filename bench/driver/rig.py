"""What every measure works with: the backends, the contenders and the load generator."""

import itertools
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path

from contenders import (
    BACKEND_PORT,
    NGINX_TLS,
    TLS_BACKEND_PORT,
    Abide,
    Contender,
    Haproxy,
    Nginx,
    Setup,
    nginx,
)
from process import CORES, KIB, LOAD_CORE, MIB, BenchError, Process, running

NGINX = Nginx()
HAPROXY = Haproxy()
CAP = 512 * MIB
"""On address space, which is stricter than one on resident memory and needs no privilege."""
WARM_UP_ROUNDS = 4


def pattern(length: int) -> bytes:
    """The body that the load tool sends, and insists on."""
    return (bytes(range(251)) * (length // 251 + 1))[:length]


BODY = pattern(KIB)
LARGE_ERROR = json.dumps({"errors": [{"code": n, "at": {"line": 1}} for n in range(6900)]})
"""240 KB of JSON, which the TLS backend gives with a 400 at /error."""


@dataclass(frozen=True)
class Workload:
    """In the order of the load tool's arguments."""

    method: str = "GET"
    path: str = f"/bytes/{KIB}"
    upload: int = 0
    status: int = 200
    download: int = KIB
    connections: int = 64


@dataclass(frozen=True)
class Slice:
    """Times are in seconds."""

    requests: int
    cpu: float
    wall: float
    p99: float


Slices = dict[str, list[Slice]]
"""By contender."""


@dataclass(frozen=True)
class Rig:
    load: Path
    folder: Path
    builds: Sequence[Abide]
    rounds: int
    ports: Iterator[int] = field(default_factory=lambda: itertools.count(8000))

    @property
    def everyone(self) -> list[Contender]:
        return [NGINX, HAPROXY, *self.builds]

    def start(
        self, contender: Contender, setup: Setup, *, capped: bool = False
    ) -> AbstractContextManager[Process]:
        port = next(self.ports)
        command = contender.command(setup, port, self.folder)
        if capped:
            command = ["prlimit", f"--as={CAP}", *command]
        return running(command, CORES[-setup.workers :], port, self.folder / f"{port}.log")

    def backend(self) -> AbstractContextManager[Process]:
        return self._start_backend([str(self.load), "serve", str(BACKEND_PORT)], BACKEND_PORT)

    def tls_backend(self, locations: str = "") -> AbstractContextManager[Process]:
        """nginx, serving the 1 KiB body and the large error over HTTP/1.1 and HTTP/2."""
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=backend -keyout server.pem.key -out server.pem -CA ca.pem -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
        ):
            command = f"{request} {options}".split()
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "body").write_bytes(BODY)
        (self.folder / "error.json").write_text(LARGE_ERROR)
        server = f"""server {{
            listen 127.0.0.1:{TLS_BACKEND_PORT} ssl http2;
            {NGINX_TLS} ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            open_file_cache max=4; root {self.folder};
            location / {{ try_files /body =404; }}
            location = /error {{ error_page 400 /error.json; return 400; }}
            location = /error.json {{ types {{ application/json json; }} }}
            {locations}
        }}"""
        return self._start_backend(nginx(self.folder / "tls.conf", 1024, server), TLS_BACKEND_PORT)

    @contextmanager
    def _start_backend(self, command: list[str], port: int) -> Iterator[Process]:
        with running(batched(command), [LOAD_CORE], port, self.folder / f"{port}.log") as process:
            process.connect().close()
            yield process

    def drive(
        self, workload: Workload, proxies: Sequence[Process], rounds: int
    ) -> list[list[Slice]]:
        """Returns each proxy's slices, round by round."""
        for proxy in proxies:
            proxy.connect().close()
        command = [str(self.load), "drive", *map(str, astuple(workload)), str(rounds)]
        command += [f"{proxy.port}:{proxy.popen.pid}" for proxy in proxies]
        result = subprocess.run(batched(command), capture_output=True, text=True, check=False)
        if result.returncode != 0:
            logs = [self.folder / f"{BACKEND_PORT}.log", *(proxy.log for proxy in proxies)]
            raise BenchError(result.stderr + "".join(log.read_text()[-2000:] for log in logs))
        slices: list[list[Slice]] = [[] for _ in proxies]
        for line in result.stdout.splitlines():
            position, requests, cpu, wall, p99 = map(int, line.split())
            slices[position].append(Slice(requests, cpu / 1e9, wall / 1e9, p99 / 1e9))
        return slices


def batched(command: list[str]) -> list[str]:
    """The load and the backend share a core. This stops them preempting each other per request."""
    return ["chrt", "--batch", "0", *command]
