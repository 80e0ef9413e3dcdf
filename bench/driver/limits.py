"""Whether abide's memory stays within the manual's sizing, under loads that could exceed it."""

import sys
import time
from collections.abc import Callable, Iterator

import http2
from contenders import Setup
from crowd import (
    SMALL,
    administer,
    check_answer,
    connected,
    count_waiting,
    get,
    post,
    upload_together,
    waiting,
    warm_up,
)
from footprint import HELD
from process import KIB, MIB, BenchError, Process
from rig import CAP, Rig
from table import AtMost, Row

# "Sizing" in docs/operations.md, with the default limits.
BASE = 16 * MIB
EACH_REQUEST = 8 * KIB
EACH_BODY = 160 * KIB
EACH_STALLED_READER = 200 * KIB
TOTAL_MEMORY = 64 * MIB

HOLD = Setup(hold=True)
SECONDS_TO_RETURN = 6

Load = Callable[[Process, int], int]
"""Puts so many requests on a proxy, and returns how many it had in hand once it was quiet."""


def peak(
    rig: Rig, label: str, setup: Setup, count: int, load: Load, each: int = EACH_BODY
) -> Iterator[Row]:
    """abide may refuse what is past a limit, so the second row shows how much it took on."""
    memory, kept = {}, {}
    for build in rig.builds:
        try:
            with rig.start(build, setup, capped=True) as proxy:
                kept[build.name] = [load(proxy, count)]
                memory[build.name] = [proxy.memory("VmHWM")]
        except BenchError as error:
            if build is rig.builds[0]:
                raise
            print(f"{build.name}, with {label}: {error}", file=sys.stderr)
    bound = min(BASE + count * each + TOTAL_MEMORY, CAP)
    yield Row(f"{count:,} {label}: peak memory", "MiB", memory, AtMost(bound / MIB))
    yield Row(f"{count:,} {label}: not refused", "", kept)


def sending(request: bytes) -> Load:
    def load(proxy: Process, count: int) -> int:
        with connected(proxy, count) as clients:
            upload_together(clients, request)
            proxy.settle()
            return count_waiting(proxy)

    return load


def spooled(rig: Rig) -> Iterator[Row]:
    return peak(rig, "held POSTs of 1.1 MB", HOLD, 500, sending(post(SMALL, 1_100_000)))


def samples(rig: Rig) -> Iterator[Row]:
    """The preset has a route for this path that matches on the body."""
    request = post("/api/2.1/jobs/run-now", 1_100_000)
    return peak(rig, "held POSTs of 1.1 MB that a matcher reads", HOLD, 500, sending(request))


def retried_errors(rig: Rig) -> Iterator[Row]:
    load = sending(get(f"/later/{900 * KIB}"))
    return peak(rig, "retried errors of 900 KiB", Setup(keys={"deadline": "1h"}), 500, load)


def stalled_readers(rig: Rig) -> Iterator[Row]:
    def load(proxy: Process, count: int) -> int:
        with connected(proxy, count) as clients:
            connections = [http2.Connection(client) for client in clients]
            for connection in connections:
                connection.open("GET", f"/bytes/{64 * MIB}", {})
            http2.run_until_stalled(connections)
            proxy.settle()
            return sum(len(connection.downloading) for connection in connections)

    return peak(rig, "stalled HTTP/2 readers", Setup(), 400, load, EACH_STALLED_READER)


def held_grpc(rig: Rig) -> Iterator[Row]:
    streams = 100
    message = b"\0" + (240_000).to_bytes(4) + bytes(240_000)
    headers = {"content-type": "application/grpc", "te": "trailers"}

    def load(proxy: Process, count: int) -> int:
        with connected(proxy, count // streams) as clients:
            connections = [http2.Connection(client) for client in clients]
            for connection in connections * streams:
                connection.open("POST", "/bench.Service/Call", headers, message)
            http2.run_until_stalled(connections)
            proxy.settle()
            return count_waiting(proxy)

    return peak(rig, "held gRPC calls of 240 KB", HOLD, 1000, load)


def memory_after_returning(proxy: Process, enough: float) -> int:
    """Resident memory, as soon as it is down to `enough`, or when the time for that is up."""
    deadline = time.monotonic() + SECONDS_TO_RETURN
    while (memory := proxy.memory()) > enough and time.monotonic() < deadline:
        time.sleep(0.1)
    return memory


def idle_connections(rig: Rig) -> Iterator[Row]:
    """No body is in hand any more, so `limits.total_memory` is no part of the bound."""
    count = 300
    bound = BASE + count * EACH_REQUEST
    request = post(SMALL, 900_000)
    memory = {}
    for build in rig.builds:
        with rig.start(build, Setup(), capped=True) as proxy, connected(proxy, count) as clients:
            for client in clients:
                client.sendall(request)
                check_answer(client)
            memory[build.name] = [memory_after_returning(proxy, bound)]
    label = f"{count} idle connections that each sent 900 KB: memory"
    yield Row(label, "MiB", memory, AtMost(bound / MIB))


def returned(rig: Rig) -> Iterator[Row]:
    peaks, shares = {}, {}
    for build in rig.builds:
        with rig.start(build, Setup(keys={"deadline": "1h"}), capped=True) as proxy:
            warm_up(proxy)
            before = proxy.memory()
            administer(proxy, "pause")
            with waiting(proxy, HELD, SMALL) as crowd:
                administer(proxy, "resume")
                crowd.arrivals()
            highest = proxy.memory("VmHWM")
            peaks[build.name] = [highest]
            after = memory_after_returning(proxy, before)
            shares[build.name] = [(after - before) / (highest - before)]
    label = f"{HELD:,} held GETs, released and closed"
    bound = min(BASE + HELD * EACH_REQUEST, CAP)
    yield Row(f"{label}: peak memory", "MiB", peaks, AtMost(bound / MIB))
    yield Row(f"{label}: growth still kept after {SECONDS_TO_RETURN} s", "%", shares, AtMost(50))
