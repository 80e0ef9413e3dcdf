"""Clients that each send one request, alone or in a crowd."""

import json
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from contenders import ADMIN_OFFSET
from process import KIB, BenchError, Process, wait_until
from rig import BODY, pattern

SMALL = f"/bytes/{KIB}"
HEADERS = (
    "Host: localhost\r\nUser-Agent: load\r\nAccept: application/json\r\n"
    "Authorization: Bearer 0123456789abcdef0123456789abcdef\r\n"
)


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\n{HEADERS}\r\n".encode()


def post(path: str, length: int) -> bytes:
    head = f"POST {path} HTTP/1.1\r\n{HEADERS}Content-Length: {length}\r\n\r\n"
    return head.encode() + pattern(length)


def ask(proxy: Process, path: str) -> socket.socket:
    client = proxy.connect()
    client.sendall(get(path))
    return client


@contextmanager
def connected(proxy: Process, count: int) -> Iterator[list[socket.socket]]:
    with ExitStack() as stack:
        yield [stack.enter_context(proxy.connect()) for _ in range(count)]


def upload_together(clients: list[socket.socket], request: bytes) -> None:
    """Sends on all at once, until each has sent it or been refused, or the proxy reads no more."""
    unsent = {client.fileno(): (client, memoryview(request)) for client in clients}
    with select.epoll() as epoll:
        for client in clients:
            client.setblocking(False)
            epoll.register(client, select.EPOLLOUT)
        while unsent and (events := epoll.poll(2)):
            for descriptor, _ in events:
                client, rest = unsent.pop(descriptor)
                try:
                    rest = rest[client.send(rest) :]
                except ConnectionError:
                    rest = rest[:0]
                if rest:
                    unsent[descriptor] = (client, rest)
                else:
                    epoll.unregister(descriptor)


def check_answer(client: socket.socket) -> None:
    with HTTPResponse(client) as response:
        response.begin()
        if (body := response.read()) != BODY or response.status != 200:
            raise BenchError(f"wrong response: {response.status} {body[:300]!r}")


def ask_admin(abide: Process, method: str, path: str) -> bytes:
    with closing(HTTPConnection("127.0.0.1", abide.port + ADMIN_OFFSET, timeout=60)) as admin:
        admin.request(method, path)
        response = admin.getresponse()
        if response.status >= 300:
            raise BenchError(f"{path} was answered with {response.status}")
        return response.read()


def administer(abide: Process, action: str) -> None:
    ask_admin(abide, "POST", f"/upstreams/backend/{action}")


def count_waiting(abide: Process) -> int:
    return int(json.loads(ask_admin(abide, "GET", "/status"))["upstreams"][0]["waiting"])


def await_waiting(abide: Process, count: int) -> None:
    wait_until(f"{count} requests wait", lambda: count_waiting(abide) == count)


def warm_up(proxy: Process) -> None:
    with ask(proxy, SMALL) as client:
        check_answer(client)


def has_read_everything(proxy: Process) -> bool:
    """Whether nothing waits in the receive queue of the proxy's listener or its connections."""
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    ours = (fields for fields in sockets if fields[1].endswith(f":{proxy.port:04X}"))
    return all(fields[4].endswith(":00000000") for fields in ours)


class Crowd:
    def __init__(self, clients: list[socket.socket], epoll: select.epoll) -> None:
        self.clients = clients
        self.epoll = epoll

    def check_still_waiting(self) -> None:
        if answered := self.epoll.poll(0):
            raise BenchError(f"{len(answered)} requests were not held")

    def arrivals(self) -> list[float]:
        """Waits for every answer, and returns when each began to arrive."""
        times: list[float] = []
        while len(times) < len(self.clients):
            if not (events := self.epoll.poll(60)):
                raise BenchError("held requests were never answered")
            times += [time.perf_counter()] * len(events)
        for client in self.clients:
            check_answer(client)
        return times


@contextmanager
def waiting(proxy: Process, count: int, path: str) -> Iterator[Crowd]:
    with ExitStack() as stack:
        epoll = stack.enter_context(select.epoll())
        clients = [stack.enter_context(ask(proxy, path)) for _ in range(count)]
        for client in clients:
            epoll.register(client, select.EPOLLIN | select.EPOLLONESHOT)
        wait_until("the proxy has read every request", lambda: has_read_everything(proxy))
        crowd = Crowd(clients, epoll)
        crowd.check_still_waiting()
        yield crowd
