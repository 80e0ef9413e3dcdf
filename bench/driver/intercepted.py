"""A GET in TLS on both sides, as under `abide run`."""

import socket
import ssl
from functools import partial

import python_load
from contenders import TLS_BACKEND_PORT, Abide, Contender, Setup, data_dir
from crowd import SMALL, get
from process import BenchError, Process
from rig import BODY, Rig, Slices

HOST = f"127.0.0.1:{TLS_BACKEND_PORT}"
EXCHANGE = python_load.Exchange(get(SMALL).replace(b"localhost", HOST.encode()), 200, BODY)


def connect(rig: Rig, contender: Contender, proxy: Process) -> socket.socket:
    client = proxy.connect()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    authority = rig.folder / "ca.pem"
    if isinstance(contender, Abide):
        client.sendall(f"CONNECT {HOST} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        if not (answer := client.recv(4096)).startswith(b"HTTP/1.1 200"):
            raise BenchError(f"CONNECT was answered with {answer!r}")
        authority = data_dir(rig.folder, proxy.port) / "ca.pem"
    context = ssl.create_default_context(cafile=authority)
    return context.wrap_socket(client, server_hostname="127.0.0.1")


def race(rig: Rig) -> Slices:
    setup = Setup("tls", intercept=True)
    return python_load.race(rig, rig.everyone, setup, EXCHANGE, partial(connect, rig))
