"""Never worse: a request under a bare `abide run` ends as it does alone, or in a true success.

Each seed makes a request and a server's behaviour. Two such servers are started, and a real client
calls one alone and the other through abide. Many pairs share one abide and one client process.

    ABIDE_TWINS=20000 tests/tools/run --slow -k twins -s    # so many pairs, among all the clients
    ABIDE_TWINS=1 ABIDE_TWIN_SEED=17 tests/tools/run -k 'twins and curl'    # one that has failed
"""

import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import HERE, Sandbox, abide_run
from servers import Certificates
from test_bare_run import java_store
from twins import cases
from twins.cases import Case
from twins.server import Contexts, Server

PROGRAMS = HERE / "twins" / "clients"
CLIENTS = ["curl", "wget", "python", "java", "node", "go"]
PAIRS_EACH = -(-int(os.environ["ABIDE_TWINS"] or 480) // len(CLIENTS))
FIRST_SEED = int(os.environ["ABIDE_TWIN_SEED"] or 0)
PAIRS_AT_ONCE = 80
# pytest ends a run in which one test takes ten minutes.
PAIRS_IN_A_TEST = 10 * PAIRS_AT_ONCE


@dataclass(frozen=True)
class Result:
    status: int
    # The exit code or the exception, or `-`.
    error: str
    body: bytes
    runs: int
    saw_wrong_upload: bool
    was_blocked: bool

    def __str__(self) -> str:
        return f"status {self.status}, error {self.error}, {len(self.body)} bytes, {self.runs} runs"

    @property
    def failed(self) -> bool:
        return self.error != "-"

    def is_true(self, case: Case, status: int) -> bool:
        return not self.failed and (self.status, self.body) == (status, case.body(status))


def verdict(case: Case, client: str, alone: Result, bare: Result) -> str:
    """What abide has done to this request. It starts with `WORSE` if that is a fault."""
    if bare.saw_wrong_upload:
        return "WORSE: the request was altered"
    if case.method == "POST" and bare.runs > max(alone.runs, 1):
        return "WORSE: a POST ran again"
    if bare.was_blocked and not alone.was_blocked:
        return "WORSE: it waited behind an idle connection"
    if bare.is_true(case, case.status):
        return "same" if alone.is_true(case, case.status) else "rescued"
    # The body was provably cut, and the client alone took a part for the whole.
    was_fooled = case.fault in ("cut record", "reset body") and not alone.is_true(
        case, alone.status
    )
    if not bare.failed:
        # A client that overlooks a reset keeps as much as it had read by then, which is chance.
        is_chance = was_fooled and case.body(bare.status).startswith(bare.body)
        if (
            not alone.failed
            and alone.status == bare.status
            and (alone.body == bare.body or is_chance)
        ):
            return "same"
        # This client alone cannot read the server's sloppy answer.
        if alone.failed and case.fault == "status" and bare.is_true(case, case.fault_status):
            return "mended"
        return "WORSE: another answer"
    # wget fails a whole unsized body that ends without a TLS alert, as it would have alone.
    is_whole = (bare.status, bare.body) == (case.status, case.body(case.status))
    if is_whole and case.closes_without_alert and alone.status == case.fault_status:
        return "same"
    if not alone.failed:
        return "cut shown" if was_fooled else "WORSE: a failure"
    if is_timeout(bare) and not is_timeout(alone):
        return "WORSE: a hang"
    # curl's exit code tells how a response ended. A reset destroys unread bytes or not by chance,
    # and a proxy has ways of its own to say that it could not connect.
    is_exact = client == "curl" and case.fault in ("close", "garbage", "cut head", "cut body")
    if is_exact and not case.http2 and not case.answers_early and alone.error != bare.error:
        return "WORSE: another exit code"
    return "same"


def is_timeout(result: Result) -> bool:
    return "timeout" in result.error.lower() or result.error == "28"


def command(client: str, sandbox: Sandbox, ca: Path, built: Path) -> list[str | Path]:
    """Sets the client up as a user with a private CA would, and returns what starts it."""
    if client in ("node", "go") and not (prefix := os.environ["ABIDE_TOOLS_CLIENTS"]):
        pytest.skip("needs --slow")
    if client in ("wget", "java") and not shutil.which(client):
        pytest.skip(f"{client} is not installed")
    sandbox.env |= {"REQUESTS_CA_BUNDLE": str(ca), "NODE_EXTRA_CA_CERTS": str(ca)}
    if client == "wget":
        sandbox.write(".wgetrc", f"ca_certificate = {ca}\n")
    if client == "node":
        return [f"{prefix}/bin/node", PROGRAMS / "twin.mjs"]
    if client == "go":
        # The cache lies with the installed tools, since Go compiles its standard library into it.
        env = sandbox.env | {"GOCACHE": f"{prefix}/go-cache", "CGO_ENABLED": "0"}
        build = [f"{prefix}/bin/go", "build", "-o", f"{built}/twin", f"{PROGRAMS}/twin.go"]
        subprocess.run(build, env=env, check=True)
        return [built / "twin"]
    if client == "java":
        if not (built / "Twin.class").exists():
            subprocess.run(["javac", "-d", built, PROGRAMS / "Twin.java"], check=True)
        sandbox.env["JAVA_TOOL_OPTIONS"] = (
            f"-Djavax.net.ssl.trustStore={java_store(ca)} -Djavax.net.ssl.trustStorePassword=s3cret"
        )
        return ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", built, "Twin"]
    return [sys.executable, PROGRAMS / "twin.py", client]


def write_jobs(folder: Path, batch: list[Case], servers: list[Server]) -> None:
    lines = []
    for case, server in zip(batch, servers, strict=True):
        upload = folder / f"upload-{case.upload_size}"
        if not upload.exists():
            upload.write_bytes(case.upload)
        options = [
            case.method in ("POST", "PUT") and upload.name,
            case.chunked_upload and "chunked",
            case.expect and "expect",
            case.warm_up and f"{server.origin}/warm-up",
        ]
        words = [str(case.seed), case.method, server.origin + case.target]
        lines.append(" ".join(words + [option or "-" for option in options]) + "\n")
    (folder / "jobs").write_text("".join(lines))


def run_twins(
    batch: list[Case], argv: list[str | Path], sandbox: Sandbox, contexts: Contexts
) -> Iterator[list[Result]]:
    """The results of all the cases alone, and then of all under abide."""
    with ExitStack() as stack:
        started = []
        for name, front in [("alone", []), ("bare", abide_run("--deadline 2s"))]:
            folder = sandbox.dir / name
            folder.mkdir()
            stack.callback(shutil.rmtree, folder)
            servers = [stack.enter_context(closing(Server(case, contexts))) for case in batch]
            write_jobs(folder, batch, servers)
            started.append((folder, servers, sandbox.start("env", "-C", folder, *front, *argv)))
        for folder, servers, process in started:
            lines = {line.split()[0]: line.split() for line in process.succeeds().splitlines()}
            results = []
            for case, server in zip(batch, servers, strict=True):
                name, status, error = lines[str(case.seed)]
                body = (folder / name).read_bytes() if (folder / name).exists() else b""
                seen = server.runs, server.saw_wrong_upload, server.was_blocked
                results.append(Result(int(status), error, body, *seen))
            yield results


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("twin-clients")


@pytest.mark.parametrize("start", range(0, PAIRS_EACH, PAIRS_IN_A_TEST))
@pytest.mark.parametrize("client", CLIENTS)
def test_twins(
    client: str, start: int, sandbox: Sandbox, certificates: Certificates, built: Path
) -> None:
    argv, contexts = command(client, sandbox, certificates.ca, built), Contexts(certificates)
    seeds = range(FIRST_SEED, FIRST_SEED + PAIRS_EACH)[start : start + PAIRS_IN_A_TEST]
    verdicts: Counter[str] = Counter()
    findings = []
    for first in range(0, len(seeds), PAIRS_AT_ONCE):
        batch = [cases.make(seed, client) for seed in seeds[first : first + PAIRS_AT_ONCE]]
        all_alone, all_bare = run_twins(batch, argv, sandbox, contexts)
        for case, alone, bare in zip(batch, all_alone, all_bare, strict=True):
            verdicts[found := verdict(case, client, alone, bare)] += 1
            verdicts["worked alone"] += alone.is_true(case, case.status)
            if found.startswith("WORSE"):
                findings.append(f"{found}\n  alone: {alone}\n  bare: {bare}\n  {case}")
    print(f"\ntwins: {client}, seeds {seeds[0]} to {seeds[-1]}: {dict(verdicts)}")
    if findings:
        pytest.fail("\n".join(findings), pytrace=False)
    if len(seeds) >= PAIRS_AT_ONCE:
        # Twins would agree too if both always failed, or if the client went around abide.
        assert verdicts["worked alone"] > len(seeds) / 5
        assert verdicts["rescued"] > 0
