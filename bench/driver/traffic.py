"""HTTP/1.1 servers and clients on asyncio, for trials of behaviour rather than speed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

Handler = Callable[[str, str], Awaitable[int]]
"""Takes a method and a path, and gives a status."""
TIMED_OUT = 0


@dataclass(frozen=True)
class Result:
    status: int
    seconds: float


@asynccontextmanager
async def serving(port: int, handle: Handler) -> AsyncIterator[None]:
    """Request bodies must be empty."""
    connections: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    method, path, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
                    status = 200 if path == "/health" else await handle(method, path)
                    writer.write(b"HTTP/1.1 %d Mock\r\nContent-Length: 0\r\n\r\n" % status)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(connections.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", port, backlog=4096)
    try:
        yield
    finally:
        server.close()
        for task in connections:
            task.cancel()


async def call(port: int, method: str, path: str, timeout: float, body: bytes = b"") -> Result:
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{method} {path} HTTP/1.1\r\nHost: mock\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    try:
        status = int((await asyncio.wait_for(reader.readline(), timeout)).split()[1])
    except TimeoutError:
        status = TIMED_OUT
    writer.close()
    return Result(status, time.monotonic() - began)


async def by_workers(
    count: int, workers: int, send: Callable[[int], Awaitable[Result]]
) -> list[Result]:
    """A closed loop: each worker sends its next request when its last has been answered."""
    numbers = iter(range(count))

    async def work() -> list[Result]:
        return [await send(number) for number in numbers]

    each = await asyncio.gather(*(work() for _ in range(workers)))
    return [result for own in each for result in own]


async def at_rate(
    per_second: float, seconds: float, send: Callable[[int], Awaitable[Result]]
) -> list[Result]:
    """An open loop: requests keep coming, however the earlier ones fare."""
    began = time.monotonic()
    sent = []
    for number in range(round(per_second * seconds)):
        await asyncio.sleep(began + number / per_second - time.monotonic())
        sent.append(asyncio.ensure_future(send(number)))
    return await asyncio.gather(*sent)
