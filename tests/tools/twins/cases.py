"""A request and a server's behaviour, both made from a seed."""

import random
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, TypeVar

T = TypeVar("T")

Framing = Literal["length", "chunks", "trailers", "close", "http/1.0"]
Quirk = Literal[
    "none",
    "bare LF in the head",
    "bare LF in chunks",
    "folded line",
    "space before a colon",
    "repeated length",
    "no reason",
    "interim response",
]
Fault = Literal[
    "none",
    "refusal",
    "close on accept",
    "status",
    "close",
    "reset",
    "garbage",
    "cut head",
    "cut body",
    "reset body",
    "cut record",
]
BREAKS_IN_BODY = ("cut body", "reset body", "cut record")


@dataclass(frozen=True)
class Case:
    seed: int

    method: str
    target: str
    upload_size: int
    chunked_upload: bool
    expect: bool
    # Whether a healthy GET comes first, which leaves a connection to be reused.
    warm_up: bool

    tls: bool
    # Whether the server offers HTTP/2. It speaks HTTP/1 to a client that does not take the offer.
    http2: bool
    one_connection_at_a_time: bool
    closes_without_alert: bool
    answers_early: bool
    ignores_expect: bool
    status: int
    body_size: int
    framing: Framing
    quirk: Quirk
    resumable: bool
    pause_before_head: float
    pause_in_body: float

    fault: Fault
    fault_status: int
    # How many attempts meet the fault.
    fault_count: int

    @property
    def upload(self) -> bytes:
        return noise(self.upload_size)

    def body(self, status: int) -> bytes:
        """What a client should read with this status."""
        if self.method == "HEAD" or status in (204, 304):
            return b""
        return noise(self.body_size) if status == self.status else b"busy, try again"


@cache
def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def make(seed: int, client: str) -> Case:
    dice = random.Random(f"{client} {seed}")

    def pick(weights: dict[T, int]) -> T:
        return dice.choices(list(weights), list(weights.values()))[0]

    def one_in(count: int) -> bool:
        return dice.randrange(count) == 0

    method = pick({"GET": 10, "HEAD": 1, "POST": 5, "PUT": 2, "DELETE": 1})
    has_upload = method in ("POST", "PUT")
    upload_size = pick({0: 1, 20: 4, 100_000: 3, 2_000_000: 1}) if has_upload else 0
    tls = not one_in(3)
    http2 = tls and one_in(3)
    faults: dict[Fault, int] = {
        "none": 8,
        "refusal": 1,
        "close on accept": 1,
        "status": 4,
        "close": 2,
        "reset": 2,
        "garbage": 1,
        "cut head": 1,
        "cut body": 3,
        "reset body": 2,
        "cut record": 2 if tls else 0,
    }
    framings: dict[Framing, int] = {
        "length": 5,
        "chunks": 3,
        "trailers": 1,
        "close": 2,
        "http/1.0": 1,
    }
    quirks: dict[Quirk, int] = {
        "none": 14,
        "bare LF in the head": 1,
        "bare LF in chunks": 1,
        "folded line": 1,
        "space before a colon": 1,
        "repeated length": 1,
        "no reason": 1,
        "interim response": 1,
    }
    fault = pick(faults)
    case = Case(
        seed=seed,
        method=method,
        target=pick({"/file": 4, "/a%2Fb//c?d=e+f&g": 1}),
        upload_size=upload_size,
        chunked_upload=upload_size > 0 and client != "wget" and one_in(3),
        # The other clients have no such setting, or wait for ever if it is ignored.
        expect=upload_size > 0 and client in ("curl", "go") and one_in(2),
        warm_up=client != "wget" and fault != "close on accept" and one_in(3),
        tls=tls,
        http2=http2,
        one_connection_at_a_time=one_in(4),
        closes_without_alert=tls and one_in(3),
        answers_early=upload_size > 0 and one_in(5),
        ignores_expect=one_in(4),
        status=pick({200: 16, 201: 1, 204: 1, 304: 1, 400: 1, 403: 1, 404: 2, 500: 1}),
        # The server does not follow HTTP/2's flow control, so it stays within the first window.
        body_size=pick({0: 1, 30: 4, 20_000: 2, 60_000 if http2 else 300_000: 4}),
        framing=pick(framings),
        quirk=pick(quirks),
        resumable=one_in(2),
        pause_before_head=pick({0.0: 5, 0.3: 1}),
        pause_in_body=pick({0.0: 3, 0.05: 1, 0.4: 1}),
        fault=fault,
        fault_status=pick({429: 1, 502: 1, 503: 2}),
        fault_count=pick({1: 3, 2: 1, 1_000_000: 2}),
    )
    # Half of an unsized body can pass for the whole. A client that first trips over a sloppy head,
    # or over its own upload, is spared that only by luck.
    can_fool = case.framing in ("close", "http/1.0") and fault in BREAKS_IN_BODY
    return replace(case, quirk="none", answers_early=False) if can_fool else case
