"""Plays reported errors to a bare `abide run`, and counts what it makes of them.

Each case gets a run of its own. The service is a mock on loopback, which abide takes for the
user's HTTP proxy, so nothing is sent to the hosts that the cases name. tests/fixtures/README.md
has the format.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Case = dict[str, Any]

# A transient error lasts this long from its first appearance.
LAG_SECONDS = 2
# A permanent error that the client has not got by then counts as held.
HELD_SECONDS = 5
SUCCESS: Case = {"status": 200, "body": "recovered"}


class Mock(ThreadingHTTPServer):
    """Answers the earlier call, if there is one, and then gives the error."""

    def __init__(self, case: Case) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.case = case
        self.before = case.get("before")
        self.sends: list[float] = []

    def next_answer(self) -> Case:
        if before := self.before:
            self.before = None
            return dict(before)
        self.sends.append(time.monotonic())
        is_over = self.case["verdict"] == "retry" and self.sends[-1] - self.sends[0] > LAG_SECONDS
        return SUCCESS if is_over else self.case


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Mock

    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.next_answer()
        body = answer.get("body", "").encode()
        self.send_response_only(answer["status"])
        for name, value in answer.get("headers", {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer


@dataclass
class Outcome:
    case: Case
    sends: int
    # "recovered", "failed" or "held".
    end: str

    @property
    def group(self) -> str:
        if self.case["verdict"] == "retry":
            return "Transient, caught"
        if self.case["kind"].replace("_", "-") == "may-have-run":
            return "May have run, sent once"
        return f"Permanent, handed over within {HELD_SECONDS} s"

    @property
    def is_right(self) -> bool:
        if self.group.startswith("Transient"):
            # A request that is still held is waiting for as long as the server asked.
            return self.end != "failed"
        if self.group.startswith("May"):
            return self.sends == 1
        return self.end == "failed"


def client(case: Case) -> str:
    """Runs under abide: makes the case's calls, and says how the last one ended."""
    proxy = urlsplit(os.environ["http_proxy"])
    connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=HELD_SECONDS)
    for call in filter(None, [case.get("before"), case]):
        url = f"http://{call['host']}{call['path']}"
        body = call.get("request_body", "").encode() or None
        connection.request(call["method"], url, body, call.get("request_headers", {}))
        try:
            response = connection.getresponse()
            content = response.read()
        except TimeoutError:
            return "held"
    is_success = response.status == 200 and content in (b"", SUCCESS["body"].encode())
    return "recovered" if is_success else "failed"


def play(abide: Path, case: Case) -> Outcome:
    with Mock(case) as mock, tempfile.TemporaryDirectory() as home:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        env = {"HOME": home, "http_proxy": f"http://127.0.0.1:{mock.server_port}"}
        command = [str(abide), "run", "--", sys.executable, __file__, "--client", json.dumps(case)]
        ran = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
        mock.shutdown()
    if ran.returncode != 0:
        raise SystemExit(f"error: {case['id']} could not be played:\n{ran.stderr}")
    return Outcome(case, len(mock.sends), ran.stdout.strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="?", help="a file with one case on each line")
    default = Path(__file__).resolve().parents[2] / "target/debug/abide"
    parser.add_argument("--abide", type=Path, default=default)
    parser.add_argument("--client", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        print(client(arguments.client))
        return
    if not (arguments.cases and arguments.cases.is_file()):
        parser.error("name a file of cases")
    if not arguments.abide.is_file():
        parser.error(f"{arguments.abide} is missing: run `cargo build`")

    cases = [json.loads(line) for line in arguments.cases.read_text().splitlines()]
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda case: play(arguments.abide.resolve(), case), cases))
    for group in sorted({outcome.group for outcome in outcomes}, reverse=True):
        members = [outcome for outcome in outcomes if outcome.group == group]
        wrong = [outcome for outcome in members if not outcome.is_right]
        print(f"{group}: {len(members) - len(wrong)} of {len(members)}")
        for outcome in wrong:
            print(f"    {outcome.case['id']}: {outcome.end} after {outcome.sends} sends")


if __name__ == "__main__":
    main()
