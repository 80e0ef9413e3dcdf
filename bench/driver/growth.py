"""How abide's costs grow with the rules, the held requests and the size of a body."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from contenders import Abide, Setup
from crowd import SMALL, administer, waiting, warm_up
from footprint import HELD
from process import GIB
from rig import Rig, Workload
from table import AtMost, Row


@dataclass(frozen=True)
class Cost:
    """Seconds and bytes. Each measure says what its times are."""

    cpu: float
    memory: float
    first: float = 0
    last: float = 0


@dataclass(frozen=True)
class Tenfold:
    """Each build's costs, for some work and for ten times as much."""

    costs: dict[str, tuple[Sequence[Cost], Sequence[Cost]]]

    @staticmethod
    def measure(rig: Rig, cost: Callable[[Rig, Abide, int], Cost], large: int) -> "Tenfold":
        repeats = range(3 if rig.rounds >= 50 else 1)
        return Tenfold(
            {
                build.name: (
                    [cost(rig, build, large // 10) for _ in repeats],
                    [cost(rig, build, large) for _ in repeats],
                )
                for build in rig.builds
            }
        )

    def large(self, label: str, unit: str, figure: Callable[[Cost], float]) -> Row:
        samples = {name: list(map(figure, large)) for name, (_, large) in self.costs.items()}
        return Row(label, unit, samples)

    def growth(self, label: str, figure: Callable[[Cost], float]) -> Row:
        samples = {
            name: [median(map(figure, large)) / median(map(figure, small))]
            for name, (small, large) in self.costs.items()
        }
        return Row(label, "times", samples, AtMost(10))


def cost_of_rules(rig: Rig, build: Abide, count: int) -> Cost:
    """An error that matches nothing is tried against every route and every rule."""
    with rig.start(build, Setup(rules=count)) as proxy:
        warm_up(proxy)
        first = time.perf_counter() - proxy.started
        [slices] = rig.drive(Workload(path="/status/400", status=400, download=128), [proxy], 10)
        return Cost(median(s.cpu / s.requests for s in slices), proxy.memory(), first)


def rules(rig: Rig) -> Iterator[Row]:
    costs = Tenfold.measure(rig, cost_of_rules, 200)
    yield costs.large("200 rules and routes: CPU for an unmatched error", "µs", lambda c: c.cpu)
    yield costs.growth("20 to 200 rules and routes: CPU", lambda c: c.cpu)
    yield costs.growth("20 to 200 rules and routes: memory", lambda c: c.memory)
    yield costs.growth("20 to 200 rules and routes: start", lambda c: c.first)


def cost_of_holding(rig: Rig, build: Abide, count: int) -> Cost:
    """Holds requests behind a paused gate, and times their answers from the call to resume."""
    with rig.start(build, Setup()) as proxy:
        warm_up(proxy)
        administer(proxy, "pause")
        cpu = proxy.cpu()
        with waiting(proxy, count, SMALL) as crowd:
            opened = time.perf_counter()
            administer(proxy, "resume")
            first, *_, last = (arrival - opened for arrival in crowd.arrivals())
            return Cost(proxy.cpu() - cpu, proxy.memory("VmHWM"), first, last)


def release(rig: Rig) -> Iterator[Row]:
    costs = Tenfold.measure(rig, cost_of_holding, HELD)
    yield costs.large(f"Gate opens on {HELD:,} GETs: first response", "ms", lambda c: c.first)
    yield costs.large(f"Gate opens on {HELD:,} GETs: last response", "ms", lambda c: c.last)
    yield costs.large(f"Gate opens on {HELD:,} GETs: peak memory", "MiB", lambda c: c.memory)
    yield costs.growth(f"{HELD // 10} to {HELD:,} held and released: CPU", lambda c: c.cpu)
    yield costs.growth(f"{HELD // 10} to {HELD:,} held and released: memory", lambda c: c.memory)


def cost_of_replay(rig: Rig, build: Abide, size: int) -> Cost:
    """The backend reads and checks the whole upload, answers 503, and then takes it again."""
    with rig.start(build, Setup(retry=True)) as proxy:
        workload = Workload(method="PUT", path="/flaky/{}", upload=size, connections=1)
        [[only]] = rig.drive(workload, [proxy], 1)
        return Cost(only.cpu / only.requests, proxy.memory("VmHWM"))


def replay(rig: Rig) -> Iterator[Row]:
    costs = Tenfold.measure(rig, cost_of_replay, GIB)
    yield costs.large("1 GiB upload, sent twice: peak memory", "MiB", lambda c: c.memory)
    yield costs.large("1 GiB upload, sent twice: CPU", "s", lambda c: c.cpu)
    yield costs.growth("0.1 to 1 GiB upload: CPU", lambda c: c.cpu)
    yield costs.growth("0.1 to 1 GiB upload: peak memory", lambda c: c.memory)


def resumable(rig: Rig) -> Iterator[Row]:
    """The response has a strong ETag and accepts ranges. It does not break off."""
    workload = Workload(path=f"/file/{GIB}", download=GIB, connections=1)
    with ExitStack() as stack:
        proxies = [stack.enter_context(rig.start(contender, Setup())) for contender in rig.everyone]
        slices = rig.drive(workload, proxies, max(rig.rounds // 10, 1))
        names = [contender.name for contender in rig.everyone]
        memory = {name: [p.memory("VmHWM")] for name, p in zip(names, proxies, strict=True)}
    cpu = {name: [s.cpu / s.requests for s in own] for name, own in zip(names, slices, strict=True)}
    yield Row("Resumable 1 GiB download: peak memory", "MiB", memory, AtMost(20))
    row = Row("Resumable 1 GiB download: CPU", "s", cpu)
    yield row
    yield from row.against_other_builds(1.05)
