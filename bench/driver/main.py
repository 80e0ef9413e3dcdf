"""Takes the chosen measures and prints them as Markdown. Start it with bench/run."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPException
from pathlib import Path

import aws
import footprint
import growth
import isolation
import limits
import mirror
import neighbour
import rate_limit
import speed
from contenders import Abide
from process import CORES, LOAD_CORE, BenchError
from rig import Rig
from table import Row, Table, hardware

ROUNDS = 75
QUICK_ROUNDS = 20
QUICK_MEASURES = ("get", "post", "lower-case", "tls", "http2", "held", "retrying", "idle")
GROUPS: dict[str, dict[str, Callable[[Rig], Iterator[Row]]]] = {
    "speed": {
        "get": speed.get,
        "post": speed.post,
        "download": speed.download,
        "lower-case": speed.lower_case,
        "tls": speed.tls,
        "http2": speed.http2,
        "intercept": speed.intercept,
        "workers": speed.workers,
        "splice": speed.splice,
        "retry": speed.retry,
        "aws": aws.requests,
        "mirror": mirror.against_curl,
    },
    "footprint": {
        "held": footprint.held,
        "retrying": footprint.retrying,
        "idle": footprint.idle,
        "start": footprint.start,
        "aws-start": aws.start,
        "bare-run": footprint.bare_run,
    },
    "growth": {
        "rules": growth.rules,
        "release": growth.release,
        "replay": growth.replay,
        "resumable": growth.resumable,
    },
    "limits": {
        "spooled": limits.spooled,
        "samples": limits.samples,
        "stalled-readers": limits.stalled_readers,
        "held-grpc": limits.held_grpc,
        "retried-errors": limits.retried_errors,
        "idle-connections": limits.idle_connections,
        "returned": limits.returned,
    },
    "isolation": {
        "search": isolation.search,
        "saving": isolation.saving,
        "saved-growth": isolation.saved_growth,
        "cold-http2": isolation.cold_http2,
    },
    "neighbour": {
        "rate-limit": rate_limit.rate_limit,
        "sick-endpoint": neighbour.sick_endpoint,
        "frozen-follower": neighbour.frozen_follower,
        "overload": neighbour.overload,
        "dead-path": neighbour.dead_path,
        "hedge": neighbour.hedge,
    },
}
MEASURES = {name: measure for group in GROUPS.values() for name, measure in group.items()}


def build(argument: str) -> Abide:
    name, _, path = argument.partition("=")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{argument!r} is not NAME=PATH of an abide binary")
    return Abide(name, Path(path).resolve())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures abide beside nginx and HAProxy.",
        epilog="groups and their measures:\n"
        + "\n".join(f"  {group:<11}{' '.join(names)}" for group, names in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="measures or groups; default all")
    parser.add_argument(
        "--abide",
        type=build,
        action="append",
        metavar="[NAME=]PATH",
        help="the binary to judge, in place of a release build; with NAME=, one more to compare",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        help=f"slices for each contender (default {ROUNDS}); "
        "get, post, download and lower-case take twice as many",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"{QUICK_ROUNDS} rounds; with no NAME, only {', '.join(QUICK_MEASURES)}",
    )
    parser.add_argument("--load", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in GROUPS | MEASURES]:
        parser.error(f"unknown measure {unknown[0]!r}: choose from {', '.join(GROUPS | MEASURES)}")
    if len({build.name for build in arguments.abide}) < len(arguments.abide):
        parser.error("each build needs its own name, and 'abide' is taken")
    if not arguments.names:
        arguments.names = QUICK_MEASURES if arguments.quick else GROUPS
    if arguments.rounds is None:
        arguments.rounds = QUICK_ROUNDS if arguments.quick else ROUNDS
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(CORES) < 2:
        parser.error("the benchmark needs two cores: one for the proxy, one for the load")
    return arguments


def take(rig: Rig, names: Sequence[str]) -> list[str]:
    """Prints each row as soon as it is measured. Returns the measures that could not be taken."""
    table = Table([build.name for build in rig.builds])
    table.print_head()
    failed = []
    for name in names:
        try:
            with rig.backend():
                for row in MEASURES[name](rig):
                    table.print_row(name, row)
        except (BenchError, HTTPException, OSError, subprocess.CalledProcessError) as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            failed.append(name)
    return failed


def main() -> None:
    arguments = parse_arguments()
    names = [name for chosen in arguments.names for name in GROUPS.get(chosen, [chosen])]
    started = time.monotonic()
    os.sched_setaffinity(0, {LOAD_CORE})
    with tempfile.TemporaryDirectory(prefix="abide-bench-") as folder:
        rig = Rig(arguments.load, Path(folder), arguments.abide, arguments.rounds)
        failed = take(rig, names)
    print(f"\nCPU is per request. Ratios are to the better peer. {hardware()}")
    print(f"took {time.monotonic() - started:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"error: could not take {', '.join(failed)}")


if __name__ == "__main__":
    main()
