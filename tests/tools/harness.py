"""Starts tools and abide, and waits on conditions."""

import itertools
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
HERE = Path(__file__).parent

# Seconds. Only a failing test waits this long.
PATIENCE = 120

# The namespace is private and these lie below the ephemeral range, so nothing else can take one,
# not even while its server is down.
_ports = itertools.count(10000)


def free_port() -> int:
    return next(_ports)


def wait_until(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetch(url: str, body: bytes | None = None, **options: Any) -> bytes:
    with urllib.request.urlopen(url, body, timeout=PATIENCE, **options) as response:
        return bytes(response.read())


def is_healthy(url: str, **options: Any) -> bool:
    try:
        fetch(url, **options)
    except OSError:
        return False
    return True


def client(name: str) -> list[str | Path]:
    """The command for a program in clients/."""
    return [sys.executable, HERE / "clients" / f"{name}.py"]


def abide_run(flags: str) -> list[str | Path]:
    """What goes in front of a command to run it behind abide."""
    return [os.environ["ABIDE_BIN"], "run", *shlex.split(flags), "--"]


def abide_wait(flags: str) -> list[str | Path]:
    """What goes in front of a command to start it once its services are ready."""
    return [os.environ["ABIDE_BIN"], "wait", *shlex.split(flags), "--"]


class Process:
    """A child that leads its own process group. Its output goes to files, so it never blocks."""

    def __init__(
        self, argv: list[str], log: Path, cwd: Path, env: dict[str, str], terminal: int | None
    ) -> None:
        self.command = shlex.join(argv)
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with self._stdout.open("wb") as out, self._stderr.open("wb") as err:
            if terminal is None:
                streams = subprocess.DEVNULL, out.fileno(), err.fileno()
            else:
                streams = terminal, terminal, terminal
                argv = ["setsid", "--ctty", *argv]
            self._child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=terminal is None,
            )

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait(self) -> int:
        return self._child.wait(PATIENCE)

    def succeeds(self) -> str:
        """Waits for exit code 0 and returns stdout."""
        assert self.wait() == 0, f"{self.command} failed:\n{self.stderr}"
        return self.stdout

    def fails(self) -> str:
        """Waits for any other exit code and returns stderr."""
        assert self.wait() != 0, f"{self.command} succeeded:\n{self.stdout}"
        return self.stderr

    def runs_until(self, condition: Callable[[], T | None], what: str) -> T:
        """Like wait_until, but fails at once if this process ends first."""

        def check() -> T | None:
            assert self.running, f"{self.command} ended before {what}:\n{self.stderr}"
            return condition()

        return wait_until(check, what)

    def terminate(self) -> None:
        self._child.terminate()

    def kill(self) -> None:
        # Once the child is reaped, its id may belong to someone else.
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()


class Sandbox:
    """A directory that is the home and working directory of the processes started in it."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": str(directory)}
        self._processes: list[Process] = []

    def start(
        self, *argv: str | Path, env: dict[str, str] | None = None, terminal: int | None = None
    ) -> Process:
        log = self.dir / f"{len(self._processes)}-{Path(argv[0]).name}"
        process = Process(list(map(str, argv)), log, self.dir, self.env | (env or {}), terminal)
        self._processes.append(process)
        return process

    def write(self, name: str, text: str) -> Path:
        path = self.dir / name
        path.write_text(textwrap.dedent(text))
        return path

    def close(self) -> None:
        for process in reversed(self._processes):
            process.kill()
        # pytest shows this only for a test that failed.
        for process in self._processes:
            print(f"$ {process.command}\n{process.stdout[-1000:]}{process.stderr[-3000:]}")


class Abide:
    """`abide serve` with one upstream."""

    def __init__(self, sandbox: Sandbox, config: str, program: list[str] | None = None) -> None:
        self._sandbox = sandbox
        self._program = program or [os.environ["ABIDE_BIN"]]
        self.ca = sandbox.dir / "data" / "ca.pem"
        shared = "admin: {listen: '127.0.0.1:0'}\nlog: {format: json}\ndata_dir: data\n"
        sandbox.write("abide.yaml", shared + textwrap.dedent(config))
        self.process = self.command("serve")
        self.admin = self._address("admin listening")

    def _address(self, message: str) -> str:
        def logged() -> str | None:
            whole_lines = self.process.stderr.split("\n")[:-1]
            events = (json.loads(line) for line in whole_lines if line.startswith("{"))
            return next((e["address"] for e in events if e["message"] == message), None)

        return self.process.runs_until(logged, f"abide logs {message!r}")

    @property
    def address(self) -> str:
        return self._address("listening")

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    @property
    def forward_proxy(self) -> str:
        return f"http://{self._address('forward proxy listening')}"

    def command(self, *args: str) -> Process:
        return self._sandbox.start(*self._program, *args)

    def status(self) -> Any:
        (upstream,) = json.loads(fetch(f"http://{self.admin}/status"))["upstreams"]
        return upstream

    def wait_for_state(self, state: str) -> None:
        self.process.runs_until(lambda: self.status()["state"] == state, f"the gate is {state}")

    def is_holding(self) -> bool:
        return bool(self.status()["waiting"])

    def retries(self, rule: str) -> int:
        lines = fetch(f"http://{self.admin}/metrics").decode().splitlines()
        series = (x for x in lines if x.startswith("abide_retries_total{"))
        return sum(int(x.split()[-1]) for x in series if f'rule="{rule}"' in x)
