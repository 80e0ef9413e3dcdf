"""What a request costs under load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import intercepted
from contenders import Contender, Setup
from process import KIB, MIB
from rig import HAPROXY, WARM_UP_ROUNDS, Rig, Slice, Slices, Workload
from table import AtMost, Ratio, Row

DOWNLOAD = Workload(path=f"/bytes/{MIB}", download=MIB, connections=8)


def race(rig: Rig, who: Sequence[Contender], setup: Setup, work: Workload, rounds: int) -> Slices:
    with ExitStack() as stack:
        proxies = [stack.enter_context(rig.start(contender, setup)) for contender in who]
        slices = rig.drive(work, proxies, WARM_UP_ROUNDS + rounds)
    return {c.name: own[WARM_UP_ROUNDS:] for c, own in zip(who, slices, strict=True)}


def each(slices: Slices, figure: Callable[[Slice], float]) -> dict[str, list[float]]:
    return {name: list(map(figure, own)) for name, own in slices.items()}


def cpu(label: str, slices: Slices, target: AtMost | Ratio | None = None) -> Row:
    return Row(f"{label}: CPU", "µs", each(slices, lambda s: s.cpu / s.requests), target)


def rate(label: str, slices: Slices) -> Row:
    figures = each(slices, lambda s: s.requests / s.wall)
    return Row(f"{label}: requests", "k/s", figures, compared=False)


def headline(rig: Rig, label: str, workload: Workload, target: Ratio) -> Iterator[Row]:
    slices = race(rig, rig.everyone, Setup(), workload, 2 * rig.rounds)
    yield cpu(label, slices, target)
    yield Row(f"{label}: p99 latency", "ms", each(slices, lambda s: s.p99), Ratio(1.10))
    yield rate(label, slices)


def get(rig: Rig) -> Iterator[Row]:
    return headline(rig, "1 KiB GET", Workload(), Ratio(0.97))


def post(rig: Rig) -> Iterator[Row]:
    return headline(rig, "16 KiB POST", Workload(method="POST", upload=16 * KIB), Ratio(0.97))


def download(rig: Rig) -> Iterator[Row]:
    return headline(rig, "1 MiB response", DOWNLOAD, Ratio(0.89))


def lower_case(rig: Rig) -> Iterator[Row]:
    slices = race(rig, rig.everyone, Setup(), Workload(path=f"/lower/{KIB}"), 2 * rig.rounds)
    yield cpu("1 KiB GET, header names in lower case", slices, Ratio(0.97))


def intercept(rig: Rig) -> Iterator[Row]:
    with rig.tls_backend():
        slices = intercepted.race(rig)
    yield cpu("1 KiB GET, an intercepted TLS host", slices)


def splice(rig: Rig) -> Iterator[Row]:
    slices = race(rig, [HAPROXY, *rig.builds], Setup(splice=True), DOWNLOAD, rig.rounds)
    yield cpu("1 MiB response, HAProxy with splice", slices)


def tls(rig: Rig) -> Iterator[Row]:
    with rig.tls_backend():
        slices = race(rig, rig.everyone, Setup(upstream="tls"), Workload(), rig.rounds)
    yield cpu("1 KiB GET, TLS upstream", slices, Ratio(0.85))


def http2(rig: Rig) -> Iterator[Row]:
    with rig.tls_backend():
        slices = race(rig, [HAPROXY, *rig.builds], Setup(upstream="http2"), Workload(), rig.rounds)
    yield cpu("1 KiB GET, HTTP/2 upstream over TLS", slices, Ratio(1.00))


def workers(rig: Rig) -> Iterator[Row]:
    """With only two cores, one of the workers shares its core with the load and the backend."""
    slices = race(rig, [HAPROXY, *rig.builds], Setup(workers=2), Workload(), rig.rounds)
    yield cpu("1 KiB GET, two workers", slices)
    yield rate("1 KiB GET, two workers", slices)


def retry(rig: Rig) -> Iterator[Row]:
    slices = race(rig, rig.everyone, Setup(retry=True), Workload(path="/flaky/{}"), rig.rounds)
    yield cpu("1 KiB GET, retried after one 503", slices)
    yield rate("1 KiB GET, retried after one 503", slices)
