"""A server process pinned to cores, and what /proc says about it."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE = CORES[0]


class BenchError(Exception):
    """A measure could not be taken, or a contender answered wrongly."""


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    port: int
    log: Path
    started: float

    def connect(self) -> socket.socket:
        """Connects as soon as the process listens."""
        while self.popen.poll() is None and time.perf_counter() < self.started + 600:
            client = socket.socket()
            client.settimeout(60)
            if client.connect_ex(("127.0.0.1", self.port)) == 0:
                return client
            client.close()
            time.sleep(0.0001)
        raise BenchError(f"{self.popen.args!r} does not listen:\n{self.log.read_text()}")

    def cpu(self) -> float:
        """Seconds that its threads have spent on a core, those that have ended included."""
        self.check_alive()
        # This is what clock_getcpuclockid(3) returns, which Python does not offer.
        return time.clock_gettime(~self.popen.pid << 3 | 2)

    def status(self, field: str) -> int:
        """A number in /proc/PID/status."""
        self.check_alive()
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def memory(self, field: str = "VmRSS") -> int:
        return self.status(field) * KIB

    def check_alive(self) -> None:
        if (code := self.popen.poll()) is not None:
            raise BenchError(f"the proxy ended with {code}:\n{self.log.read_text()[-2000:]}")

    def settle(self) -> None:
        """Waits until it has all but stopped using its core."""

        def is_quiet() -> bool:
            before = self.cpu()
            time.sleep(0.5)
            return self.cpu() - before < 0.005

        wait_until("the proxy is quiet", is_quiet)


@contextmanager
def running(
    command: Sequence[str], cores: Sequence[int], port: int, log: Path
) -> Iterator[Process]:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    with log.open("wb") as output:
        started = time.perf_counter()
        popen = subprocess.Popen(pinned, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    process = Process(popen, port, log, started)
    try:
        yield process
    except OSError:
        # A reset says less than the exit that caused it, which can take a moment to show.
        with suppress(subprocess.TimeoutExpired):
            popen.wait(2)
        process.check_alive()
        raise
    finally:
        popen.kill()
        popen.wait()


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(0.05)
