"""What a proxy costs while it starts, idles and holds requests."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from contenders import Contender, Setup
from crowd import SMALL, ask, await_waiting, check_answer, waiting, warm_up
from process import BenchError
from rig import Rig
from table import AtMost, Ratio, Row

HELD = 9000
LEAN = Setup(large_buffers=False)


def times_to_start(rig: Rig, who: Sequence[Contender], setup: Setup) -> dict[str, list[float]]:
    times = defaultdict(list)
    for _ in range(max(rig.rounds // 2, 1)):
        for contender in who:
            with rig.start(contender, setup) as proxy, ask(proxy, SMALL) as client:
                check_answer(client)
                times[contender.name].append(time.perf_counter() - proxy.started)
    return times


def start(rig: Rig) -> Iterator[Row]:
    yield Row("Start to first response", "ms", times_to_start(rig, rig.everyone, LEAN), Ratio(1.00))


def bare_run(rig: Rig) -> Iterator[Row]:
    """Only the judged build, since one that it is compared with may need flags."""
    judged = rig.builds[0]

    def seconds(*command: str) -> float:
        environment = os.environ | {"HOME": str(rig.folder)}
        started = time.perf_counter()
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode != 0:
            raise BenchError(f"{command} ended with {result.returncode}:\n{result.stderr}")
        return time.perf_counter() - started

    added = [
        seconds(str(judged.binary), "run", "--", "true") - seconds("true")
        for _ in range(rig.rounds)
    ]
    yield Row("`abide run -- true`: time added", "ms", {judged.name: added}, AtMost(50))


def idle(rig: Rig) -> Iterator[Row]:
    resident, anonymous = {}, {}
    for contender in rig.everyone:
        with rig.start(contender, LEAN) as proxy:
            warm_up(proxy)
            time.sleep(1)
            resident[contender.name] = [proxy.memory()]
            anonymous[contender.name] = [proxy.memory("RssAnon")]
    yield Row("Idle: resident memory", "MiB", resident, AtMost(12))
    yield Row("Idle: anonymous memory", "MiB", anonymous)


def held(rig: Rig) -> Iterator[Row]:
    memory, cpu = {}, {}
    for contender in rig.everyone:
        # The first request takes the one place that each peer has to give.
        with (
            rig.start(contender, Setup(large_buffers=False, hold=True)) as proxy,
            waiting(proxy, 1, "/hang"),
        ):
            before = proxy.memory()
            with waiting(proxy, HELD, "/hang") as crowd:
                time.sleep(1)
                cpu_before, started = proxy.cpu(), time.perf_counter()
                time.sleep(3)
                cpu[contender.name] = [(proxy.cpu() - cpu_before) / (time.perf_counter() - started)]
                memory[contender.name] = [(proxy.memory() - before) / HELD]
                crowd.check_still_waiting()
    yield Row(f"{HELD:,} held GETs: memory for each", "KiB", memory, AtMost(5))
    yield Row(f"{HELD:,} held GETs: share of a core", "%", cpu, compared=False)


def retrying(rig: Rig) -> Iterator[Row]:
    """Each request has had one 503 with a long Retry-After. Neither peer can wait one out."""
    batch = 100
    memory = {}
    for build in rig.builds:
        with rig.start(build, Setup(keys={"deadline": "1h"})) as proxy, ExitStack() as clients:
            clients.enter_context(ask(proxy, "/later/128"))
            await_waiting(proxy, 1)
            before = proxy.memory()
            # In batches, so that the figure is not that of thousands of upstream connections.
            for sent in range(batch, HELD + 1, batch):
                for _ in range(batch):
                    clients.enter_context(ask(proxy, "/later/128"))
                await_waiting(proxy, 1 + sent)
            time.sleep(2)
            memory[build.name] = [(proxy.memory() - before) / HELD]
    yield Row(f"{HELD:,} GETs between retries: memory for each", "KiB", memory, AtMost(6))
