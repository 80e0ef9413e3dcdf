"""The Markdown table of results."""

import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from process import CORES, KIB, MIB

PEERS = ("nginx", "HAProxy")
UNITS = {
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "KiB": KIB,
    "MiB": MIB,
    "%": 0.01,
    "k/s": 1e3,
    "times": 1,
    "": 1,
}


@dataclass(frozen=True)
class AtMost:
    """A target for a figure, in its row's unit."""

    limit: float


@dataclass(frozen=True)
class AtLeast:
    limit: float


@dataclass(frozen=True)
class Ratio:
    """A target for the ratio to the better peer."""

    limit: float


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    samples: Mapping[str, Sequence[float]]
    """By contender. Samples at the same position were taken in the same round."""
    target: AtMost | AtLeast | Ratio | None = None
    compared: bool = True
    """Whether a ratio to the peer with the lower figure means anything."""

    def value(self, name: str) -> float:
        return median(self.samples[name]) / UNITS[self.unit]

    def ratio(self, name: str) -> float | None:
        """The median of the rounds' ratios, against the peer that makes it worst."""
        peers = [self.samples[peer] for peer in PEERS if peer in self.samples]
        if not (self.compared and peers and all(map(all, peers))):
            return None
        ours = self.samples[name]
        return max(median(a / b for a, b in zip(ours, p, strict=True)) for p in peers)

    def against_other_builds(self, limit: float) -> Iterator["Row"]:
        """For a figure that may be at most `limit` times an earlier build's."""
        judged, *others = (name for name in self.samples if name not in PEERS)
        for other in others:
            pairs = zip(self.samples[judged], self.samples[other], strict=True)
            ratios = {judged: [ours / theirs for ours, theirs in pairs]}
            yield Row(f"{self.measure} against {other}", "times", ratios, AtMost(limit))

    def figure_cell(self, name: str) -> str:
        if name not in self.samples:
            return ""
        value = self.value(name)
        if not self.unit:
            return f"{value:,.0f}"
        return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f} {self.unit}"

    def ratio_cell(self, name: str) -> str:
        ratio = self.ratio(name)
        return "" if ratio is None else f"{ratio:.2f}"

    def target_cell(self, name: str) -> str:
        match self.target:
            case AtMost(limit):
                target = f"≤ {limit:.3g} {self.unit}".strip()
                met = self.value(name) <= limit
            case AtLeast(limit):
                target = f"≥ {limit:.3g} {self.unit}".strip()
                met = self.value(name) >= limit
            case Ratio(limit):
                target = f"ratio ≤ {limit:.2f}"
                ratio = self.ratio(name)
                met = ratio is not None and round(ratio, 2) <= limit
            case None:
                return ""
        return target if met else f"{target}: **missed**"


@dataclass(frozen=True)
class Table:
    builds: Sequence[str]
    """The first is judged against the targets."""

    def print_head(self) -> None:
        ours = (cell for build in self.builds for cell in (build, "Ratio"))
        print_cells(["Name", "Measure", *PEERS, *ours, "Target"])
        print_cells(["---", "---", *["---:"] * (len(PEERS) + 2 * len(self.builds)), "---"])

    def print_row(self, name: str, row: Row) -> None:
        cells = [f"`{name}`", row.measure, *map(row.figure_cell, PEERS)]
        for build in self.builds:
            cells += [row.figure_cell(build), row.ratio_cell(build)]
        print_cells([*cells, row.target_cell(self.builds[0])])


def print_cells(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def hardware() -> str:
    def find(pattern: str, text: str) -> str:
        return match[1] if (match := re.search(pattern, text)) else "unknown"

    def version(*command: str) -> str:
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        return find(r"(\d+\.\d+\.\d+)", result.stdout + result.stderr)

    model = find(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = int(find(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())) / MIB
    return (
        f"{len(CORES)} cores of {model}, {memory:.0f} GiB, Linux {version('uname', '-r')}; "
        f"nginx {version('nginx', '-v')}, HAProxy {version('haproxy', '-v')}."
    )
