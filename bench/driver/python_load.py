"""The load tool's method, for what that tool cannot speak: TLS, and bodies other than its pattern.

Python is slower than the proxies, so only their CPU time means anything here.
"""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from contenders import Contender, Setup
from process import BenchError, Process
from rig import WARM_UP_ROUNDS, Rig, Slice, Slices

CONNECTIONS = 64
SLICE = 0.05


@dataclass(frozen=True)
class Exchange:
    request: bytes
    status: int
    body: bytes
    """Of the response."""

    def receive(self, client: socket.socket) -> None:
        response = b""
        while not response.endswith(self.body):
            part = client.recv(4096)
            response += part
            if not (part and response.startswith(b"HTTP/1.1 %d" % self.status)):
                raise BenchError(f"wrong response: {response[:300]!r}")


def run_slice(proxy: Process, clients: Sequence[socket.socket], exchange: Exchange) -> Slice:
    """Keeps a request in flight on every connection."""
    cpu = proxy.cpu()
    started = time.perf_counter()
    requests = len(clients)
    for client in clients:
        client.sendall(exchange.request)
    while time.perf_counter() < started + SLICE:
        requests += len(clients)
        for client in clients:
            exchange.receive(client)
            client.sendall(exchange.request)
    for client in clients:
        exchange.receive(client)
    return Slice(requests, proxy.cpu() - cpu, time.perf_counter() - started, p99=0)


def race(
    rig: Rig,
    who: Sequence[Contender],
    setup: Setup,
    exchange: Exchange,
    connect: Callable[[Contender, Process], socket.socket] = lambda _, proxy: proxy.connect(),
) -> Slices:
    slices: Slices = {contender.name: [] for contender in who}
    with ExitStack() as stack:
        order = []
        for contender in who:
            proxy = stack.enter_context(rig.start(contender, setup))
            clients = [stack.enter_context(connect(contender, proxy)) for _ in range(CONNECTIONS)]
            order.append((contender.name, proxy, clients))
        for _ in range(WARM_UP_ROUNDS + rig.rounds):
            for name, proxy, clients in order:
                slices[name].append(run_slice(proxy, clients, exchange))
            order.append(order.pop(0))
    return {name: own[WARM_UP_ROUNDS:] for name, own in slices.items()}
