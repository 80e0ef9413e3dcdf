"""The proxies, and how each is configured for the same job."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

BACKEND_PORT = 7000
TLS_BACKEND_PORT = 7001
ADMIN_OFFSET = 10000
NGINX_TLS = "ssl_certificate server.pem; ssl_certificate_key server.pem.key; ssl_protocols TLSv1.3;"


@dataclass(frozen=True)
class Setup:
    upstream: Literal["plain", "tls", "http2"] = "plain"
    workers: int = 1
    large_buffers: bool = True
    """64 KiB buffers for the peers: faster, but a cost when memory is measured."""
    splice: bool = False
    retry: bool = False
    """Retry a 503 as soon as possible."""
    hold: bool = False
    """Keep requests waiting: behind abide's gate, in HAProxy's queue, in nginx's limit_req."""
    rules: int = 0
    """How many rules, and as many routes, abide gets beside the preset's. None of them match."""
    intercept: bool = False
    """Clients speak TLS too: to abide through CONNECT, and to the peers directly."""
    endpoints: Sequence[int] = ()
    """Ports to balance over: abide by its defaults, and each peer as well as it can."""
    keys: Mapping[str, object] = field(default_factory=dict)
    """More keys for abide's upstream."""

    @property
    def backend_port(self) -> int:
        return BACKEND_PORT if self.upstream == "plain" else TLS_BACKEND_PORT


def data_dir(folder: Path, port: int) -> Path:
    return folder / f"{port}.data"


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def command(self, setup: Setup, port: int, folder: Path) -> list[str]:
        """Writes a configuration into the folder, and returns the command that serves it."""


@dataclass(frozen=True)
class Abide:
    name: str
    binary: Path

    def command(self, setup: Setup, port: int, folder: Path) -> list[str]:
        scheme = "http" if setup.upstream == "plain" else "https"
        upstream: dict[str, object] = {
            "url": f"{scheme}://127.0.0.1:{setup.backend_port}",
            "listen": f"127.0.0.1:{port}",
            "presets": ["databricks"],
        }
        if setup.endpoints:
            upstream["url"] = [f"http://127.0.0.1:{own}" for own in setup.endpoints]
            del upstream["presets"]
        if setup.upstream != "plain":
            upstream["tls"] = {"ca": "ca.pem"}
            upstream["protocol"] = "http2" if setup.upstream == "http2" else "http1"
        if setup.retry:
            upstream["retry"] = {"backoff": {"initial": "1ms"}}
        if setup.hold:
            upstream["readiness"] = {"probes": [{"path": "/status/503"}]}
            upstream["deadline"] = "1h"
        if setup.rules:
            numbers = range(setup.rules)
            upstream["retry"] = {"transient_errors": [f"Service{n} is [a-z]+ing" for n in numbers]}
            upstream["routes"] = [
                {"name": f"route-{n}", "request": {"path": f"^/v{n}/[a-z]+$"}, "deadline": "1m"}
                for n in numbers
            ]
        config: dict[str, object] = {
            "upstreams": {"backend": upstream},
            "data_dir": str(data_dir(folder, port)),
            "admin": {"listen": f"127.0.0.1:{port + ADMIN_OFFSET}"},
            "log": {"requests": "none"},
            "workers": setup.workers,
        }
        if setup.intercept:
            config["forward_proxy"] = {"listen": upstream.pop("listen")}
            upstream["intercept"] = ["127.0.0.1"]
            del upstream["url"]
        upstream.update(setup.keys)
        path = folder / f"{port}.yaml"
        path.write_text(json.dumps(config, indent=2))
        return [str(self.binary), "serve", "--config", str(path)]


class Nginx:
    name = "nginx"

    def command(self, setup: Setup, port: int, folder: Path) -> list[str]:
        server = f"server 127.0.0.1:{setup.backend_port} max_fails=0;"
        balancing = ""
        if setup.endpoints:
            server = "least_conn;" + "".join(f"server 127.0.0.1:{own};" for own in setup.endpoints)
        if len(setup.endpoints) > 1:
            balancing = (
                "proxy_read_timeout 1s; proxy_next_upstream error timeout http_500 http_503;"
            )
        buffers = """client_body_buffer_size 64k;
            proxy_buffer_size 64k; proxy_buffers 4 64k; proxy_buffering off;"""
        queue = "limit_req_zone $server_port zone=all:64k rate=1r/m; limit_req zone=all burst=9999;"
        return nginx(
            folder / f"{port}.conf",
            12000 if setup.hold else 1024,
            f"""
            {buffers if setup.large_buffers else ""}
            {queue if setup.hold else ""}
            {balancing}
            upstream backend {{
                {server} {server if setup.retry else ""}
                keepalive 256; keepalive_requests 1000000000;
            }}
            server {{
                listen 127.0.0.1:{port} backlog=4096 {"ssl" if setup.intercept else ""};
                {NGINX_TLS if setup.intercept else ""}
                location / {{
                    proxy_pass {"http" if setup.upstream == "plain" else "https"}://backend;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_ssl_protocols TLSv1.3;
                    {"proxy_next_upstream http_503;" if setup.retry else ""}
                }}
            }}""",
        )


def nginx(path: Path, connections: int, http: str) -> list[str]:
    """One process with no master, which favours nginx in memory and in time to start."""
    uses = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    path.write_text(f"""
        daemon off; master_process off; user root; pid {path}.pid; pcre_jit on;
        events {{ worker_connections {connections}; }}
        http {{
            access_log off; keepalive_requests 1000000000;
            {" ".join(f"{use}_temp_path {path.parent};" for use in uses)}
            {http}
        }}
        """)
    return ["nginx", "-e", "stderr", "-c", str(path)]


class Haproxy:
    name = "HAProxy"

    def command(self, setup: Setup, port: int, folder: Path) -> list[str]:
        tls = f"ssl ca-file {folder}/ca.pem"
        options = {"plain": "", "tls": f"{tls} alpn http/1.1", "http2": f"{tls} alpn h2"}
        servers = f"server backend 127.0.0.1:{setup.backend_port} {options[setup.upstream]}"
        if setup.endpoints:
            servers = "\n".join(f"server s{own} 127.0.0.1:{own}" for own in setup.endpoints)
        if len(setup.endpoints) > 1:
            servers = f"""balance leastconn
                timeout server 1s
                retry-on all-retryable-errors
                option redispatch 1
                http-request disable-l7-retry if METH_POST
                option httpchk GET /health
                default-server check rise 5 observe layer7 error-limit 1 on-error mark-down
                {servers}"""
        path = folder / f"{port}.cfg"
        path.write_text(f"""
            global
                nbthread {setup.workers}
                maxconn {9500 if setup.hold else 1024}
                {"tune.bufsize 65536" if setup.large_buffers else ""}
            listen proxy
                mode http
                bind 127.0.0.1:{port} {f"ssl crt {folder}/server.pem" if setup.intercept else ""}
                timeout connect 5s
                timeout client 10m
                timeout server 10m
                timeout queue 1h
                http-reuse always
                {"option splice-response" if setup.splice else ""}
                {"retry-on 503" if setup.retry else ""}
                default-server maxconn {1 if setup.hold else 0}
                {servers}
        \n""")
        # -dMglobal turns on the shared memory pools, with which HAProxy needs less CPU.
        return ["haproxy", "-db", "-dMglobal", "-f", str(path)]
