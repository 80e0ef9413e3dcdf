"""How each proxy treats an upstream that is struggling. abide has its defaults."""

import asyncio
import json
import random
import signal
import time
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress

import traffic
from contenders import Contender, Setup
from process import CORES, running, wait_until
from rig import Rig
from table import AtLeast, AtMost, Row
from traffic import Handler

PROBED = {"readiness": {"probes": [{"path": "/health"}], "passes": 1}}


@asynccontextmanager
async def behind(
    rig: Rig, who: Contender | None, handlers: Sequence[Handler], keys: Mapping[str, object] = {}
) -> AsyncIterator[int]:
    """The port of a proxy in front of a mock for each handler, or without a proxy the mock's."""
    ports = [next(rig.ports) for _ in handlers]
    async with AsyncExitStack() as stack:
        for port, handler in zip(ports, handlers, strict=True):
            await stack.enter_async_context(traffic.serving(port, handler))
        if who is None:
            yield ports[0]
            return
        proxy = stack.enter_context(rig.start(who, Setup(endpoints=ports, keys=keys)))
        (await asyncio.to_thread(proxy.connect)).close()
        yield proxy.port


async def healthy(_method: str, _path: str) -> int:
    await asyncio.sleep(0.005)
    return 200


def ailing(status: int, seconds: float = 0, only: str = "") -> Handler:
    async def handle(method: str, path: str) -> int:
        if only not in ("", method):
            return await healthy(method, path)
        await asyncio.sleep(seconds)
        return status

    return handle


def sick_endpoint(rig: Rig) -> Iterator[Row]:
    """GETs and POSTs by turns, from four workers. Only a 200 within 0.9 s is good."""

    async def bad_results(who: Contender, sick: Handler) -> list[float]:
        async with behind(rig, who, [healthy, sick, healthy], PROBED) as port:
            results = await traffic.by_workers(
                300, 4, lambda n: traffic.call(port, "POST" if n % 2 else "GET", f"/{n}", 5)
            )
        return [sum(own.status != 200 or own.seconds > 0.9 for own in results)]

    for ailment, sick in {
        "gives 500s": ailing(500),
        "gives 503s to POSTs": ailing(503, only="POST"),
        "takes 3 s": ailing(200, 3),
        "never answers": ailing(200, 3600),
    }.items():
        bad = {who.name: asyncio.run(bad_results(who, sick)) for who in rig.everyone}
        label = f"One of three endpoints {ailment}: bad results in 300"
        yield Row(label, "", bad, AtMost(8), compared=False)


def frozen_follower(rig: Rig) -> Iterator[Row]:
    """Real etcd. Four workers put keys, and wait 2 s for each."""
    clients, peers = ([next(rig.ports) for _ in range(3)] for _ in range(2))
    cluster = ",".join(f"{n}=http://127.0.0.1:{port}" for n, port in enumerate(peers))

    def follows(port: int) -> bool:
        with suppress(OSError):
            url = f"http://127.0.0.1:{port}/v3/maintenance/status"
            status = json.load(urllib.request.urlopen(url, b"{}", timeout=2))
            return status.get("leader") not in (None, status["header"]["member_id"])
        return False

    async def timeouts(port: int) -> list[float]:
        put = b'{"key": "aw==", "value": "dg=="}'
        results = await traffic.by_workers(
            400, 4, lambda _: traffic.call(port, "POST", "/v3/kv/put", 2, put)
        )
        return [sum(own.status != 200 for own in results)]

    with ExitStack() as stack:
        members = []
        for n, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            flags = f"--name {n} --data-dir {rig.folder}/etcd-{n} --initial-cluster {cluster}"
            for kind, port in (("client", client), ("peer", peer)):
                flags += f" --listen-{kind}-urls http://127.0.0.1:{port}"
            flags += f" --advertise-client-urls http://127.0.0.1:{client}"
            flags += f" --initial-advertise-peer-urls http://127.0.0.1:{peer}"
            log = rig.folder / f"{client}.log"
            members.append(
                stack.enter_context(running(["etcd", *flags.split()], CORES, client, log))
            )
        failed = {}
        for who in rig.everyone:
            wait_until("etcd has a leader", lambda: sum(map(follows, clients)) == 2)
            follower = next(own for own in members if follows(own.port))
            with rig.start(who, Setup(endpoints=clients)) as proxy:
                proxy.connect().close()
                follower.popen.send_signal(signal.SIGSTOP)
                failed[who.name] = asyncio.run(timeouts(proxy.port))
                follower.popen.send_signal(signal.SIGCONT)
    yield Row("A frozen etcd follower: puts that fail, of 400", "", failed, AtMost(12), False)


def overloadable() -> Handler:
    """Works off a queue at 40 a second, or at 20 for 5 s once.

    Its gateway answers 504 after a second, and the work is done all the same.
    """
    began = free_at = time.monotonic()

    async def handle(_method: str, _path: str) -> int:
        nonlocal free_at
        now = time.monotonic()
        begins = max(now, free_at)
        free_at = begins + (0.05 if 20 < begins - began < 25 else 0.025)
        took = free_at - now
        await asyncio.sleep(min(took, 1))
        return 200 if took <= 1 else 504

    return handle


def overload(rig: Rig) -> Iterator[Row]:
    async def successes(who: Contender | None) -> float:
        async with behind(rig, who, [overloadable()]) as port:
            results = await traffic.at_rate(
                32, 120, lambda n: traffic.call(port, "GET", f"/{n}", 30)
            )
        return sum(own.status == 200 for own in results) / len(results)

    async def side_by_side() -> list[float]:
        return await asyncio.gather(*map(successes, [None, *rig.everyone]))

    alone, *shares = asyncio.run(side_by_side())
    label = f"32 GETs a second, and a slowdown of 5 s: successes (no proxy: {alone:.1%})"
    samples = {who.name: [share] for who, share in zip(rig.everyone, shares, strict=True)}
    yield Row(label, "%", samples, AtLeast(96), compared=False)


def dead_path(rig: Rig) -> Iterator[Row]:
    """The other path's client waits 5 s."""

    async def rescued(who: Contender) -> list[float]:
        seen: Counter[str] = Counter()

        async def handle(_method: str, path: str) -> int:
            seen[path] += 1
            return 200 if path.startswith("/flaky") and seen[path] > 1 else 503

        async with behind(rig, who, [handle]) as port:
            _, results = await asyncio.gather(
                traffic.at_rate(20, 30, lambda n: traffic.call(port, "GET", f"/dead/{n}", 30)),
                traffic.at_rate(1, 30, lambda n: traffic.call(port, "GET", f"/flaky/{n}", 5)),
            )
        return [sum(own.status == 200 for own in results)]

    samples = {build.name: asyncio.run(rescued(build)) for build in rig.builds}
    label = "Beside a dead path at 20 a second: rescued by one retry, of 30"
    yield Row(label, "", samples, AtLeast(30))


def hedge(rig: Rig) -> Iterator[Row]:
    """The slow ones are a few more than 1%, so that they would reach the 99th percentile."""
    count = 2000

    async def trial(who: Contender) -> tuple[float, float]:
        dice, calls = random.Random(1), 0

        async def handle(_method: str, _path: str) -> int:
            nonlocal calls
            calls += 1
            await asyncio.sleep(10 if dice.random() < 0.012 else 0.005)
            return 200

        async with behind(rig, who, [handle], {"hedge": "100ms"}) as port:
            results = await traffic.at_rate(
                200, 10, lambda n: traffic.call(port, "GET", f"/{n}", 30)
            )
        return sorted(own.seconds for own in results)[count * 99 // 100], calls / count - 1

    p99, extra = asyncio.run(trial(rig.builds[0]))
    label = "1% of GETs take 10 s, with `hedge: 100ms`"
    yield Row(f"{label}: p99", "s", {rig.builds[0].name: [p99]}, AtMost(0.3))
    yield Row(f"{label}: extra calls", "%", {rig.builds[0].name: [extra]}, AtMost(3))
