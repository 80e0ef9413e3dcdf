"""Whether the work of some requests holds up the others."""

import select
import signal
import time
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path

from contenders import Abide, Setup
from crowd import SMALL, ask, await_waiting, check_answer, connected, get, post, warm_up
from process import KIB, BenchError, Process
from rig import LARGE_ERROR, Rig
from table import AtMost, Row

SAVED_ROUTE = {
    "routes": [{"name": "saved", "request": {"path": "^/saved/"}, "outlive_client": True}]
}


def longest_wait_beside_an_error(proxy: Process) -> float:
    """Sends small GETs, one after the other, for as long as the large error takes."""
    longest = 0.0
    with proxy.connect() as other, ask(proxy, "/error") as failing:
        while not (longest and select.select([failing], [], [], 0)[0]):
            started = time.perf_counter()
            other.sendall(get(SMALL))
            check_answer(other)
            longest = max(longest, time.perf_counter() - started)
        with HTTPResponse(failing) as response:
            response.begin()
            if response.status != 400 or response.read() != LARGE_ERROR.encode():
                raise BenchError(f"wrong response to /error: {response.status}")
    return longest


def search(rig: Rig) -> Iterator[Row]:
    rules = [{"name": f"code-{n}", "response": {"json": {"$..code": f"E{n}"}}} for n in range(300)]
    waits = {}
    with rig.tls_backend():
        for build in rig.builds:
            with rig.start(build, Setup("tls", keys={"retry": {"rules": rules}})) as proxy:
                warm_up(proxy)
                waits[build.name] = [longest_wait_beside_an_error(proxy)]
    label = "A 240 KB error meets 300 `$..code` rules: longest wait of another request"
    yield Row(label, "ms", waits, AtMost(300))


def saving(rig: Rig) -> Iterator[Row]:
    count = 1200
    large = post(SMALL, 2_000_000)
    times, threads = {}, {}
    for build in rig.builds:
        with (
            rig.start(build, Setup(keys=SAVED_ROUTE)) as proxy,
            connected(proxy, 1 + count) as (other, *writers),
        ):
            for number, writer in enumerate(writers):
                writer.sendall(post(f"/saved/{number}", KIB))
            started = time.perf_counter()
            other.sendall(large)
            check_answer(other)
            times[build.name] = [time.perf_counter() - started]
            threads[build.name] = [proxy.status("Threads")]
            for writer in writers:
                check_answer(writer)
    label = f"{count:,} saved writes at once"
    yield Row(f"{label}: a 2 MB POST on another route", "s", times, AtMost(1.5))
    yield Row(f"{label}: threads", "", threads)


def cpu_to_save(rig: Rig, build: Abide, count: int) -> float:
    """For each write. They are held, so each is saved beside all the earlier ones."""
    with (
        rig.start(build, Setup(hold=True, keys=SAVED_ROUTE)) as proxy,
        connected(proxy, count) as writers,
    ):
        proxy.settle()
        before = proxy.cpu()
        for number, writer in enumerate(writers):
            writer.sendall(post(f"/saved/{number}", KIB))
        # Asking for the count costs the proxy time too, so it is not asked while it works.
        proxy.settle()
        await_waiting(proxy, count)
        proxy.settle()
        return (proxy.cpu() - before) / count


def saved_growth(rig: Rig) -> Iterator[Row]:
    few = {build.name: cpu_to_save(rig, build, 150) for build in rig.builds}
    many = {build.name: [cpu_to_save(rig, build, 1500)] for build in rig.builds}
    growth = {name: [cpu / few[name]] for name, [cpu] in many.items()}
    yield Row("1,500 saved writes to different paths: CPU", "µs", many)
    yield Row("150 to 1,500 saved writes: CPU for each", "times", growth, AtMost(1.5))


def connections_opened() -> int:
    """By anyone in the benchmark's network namespace."""
    lines = Path("/proc/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index("ActiveOpens")])


def cold_http2(rig: Rig) -> Iterator[Row]:
    """The protocol is left to ALPN, so abide cannot know beforehand that one connection will do."""
    count = 80
    setup = Setup("http2", keys={"protocol": "auto"})
    opened = {}
    with rig.tls_backend():
        for build in rig.builds:
            with rig.start(build, setup) as proxy, connected(proxy, count) as clients:
                before = connections_opened()
                # While it is stopped the requests pile up, so that it finds them all at once.
                proxy.popen.send_signal(signal.SIGSTOP)
                for client in clients:
                    client.sendall(get(SMALL))
                proxy.popen.send_signal(signal.SIGCONT)
                for client in clients:
                    check_answer(client)
                opened[build.name] = [connections_opened() - before]
    yield Row(f"{count} GETs at once to a cold HTTP/2 upstream: connections", "", opened, AtMost(8))
