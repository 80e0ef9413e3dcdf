"""`abide run -- CMD`, with no flags, around each client of client_table.py."""

import json
import os
import shutil
import subprocess
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from client_table import CLIENTS, Client
from harness import Process, Sandbox, abide_run
from servers import Certificates
from standins.faults import Fault, Faults
from standins.registry import HOST, URL, registry
from standins.server import Response, Server


@pytest.fixture
def faults(certificates: Certificates) -> Iterator[Faults]:
    faults = Faults(registry)
    with Server(faults, tls=(HOST, certificates.server_context())):
        yield faults


@cache
def java_store(ca: Path) -> Path:
    """An encrypted PKCS #12 store, which is what keytool makes."""
    store = ca.with_name("store.p12")
    options = ["-noprompt", "-file", ca, "-keystore", store, "-storepass", "s3cret"]
    subprocess.run(["keytool", "-importcert", *map(str, options)], check=True)
    return store


class Job:
    """A client's job. Each run of it has a new home, so that nothing is cached."""

    def __init__(self, name: str, sandbox: Sandbox, ca: Path) -> None:
        self.client: Client = CLIENTS[name]
        self._sandbox, self._ca = sandbox, ca
        del sandbox.env["SSL_CERT_FILE"]
        if self.client.source == "slow":
            if not (prefix := os.environ["ABIDE_TOOLS_CLIENTS"]):
                pytest.skip("needs --slow")
            sandbox.env["PATH"] = f"{prefix}/bin:{sandbox.env['PATH']}"
        if self.client.source == "system" and not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        # cargo may be rustup's, which looks for the toolchain under the real home.
        sandbox.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")

    def _fill(self, text: str) -> str:
        if "CA_STORE" in text:
            text = text.replace("CA_STORE", str(java_store(self._ca)))
        text = text.replace("CA_FILE", str(self._ca)).replace("URL/", f"{URL}/")
        return textwrap.dedent(text.replace("'URL'", f"'{URL}'").replace(" URL ", f" {URL} "))

    def run(self, name: str, *, abide: bool, trusting: bool = True) -> Process:
        client, home = self.client, self._sandbox.dir / name
        files, env = dict(client.files), {"HOME": str(home)}
        if trusting and client.trust_file:
            files[client.trust_file[0]] = client.trust_file[1]
        if trusting and client.trust_variable:
            variable, _, value = client.trust_variable.partition("=")
            env[variable] = self._fill(value or "CA_FILE")
        if not trusting:
            # Some other tool is given the CA, so abide knows it.
            env["HTTPLIB2_CA_CERTS"] = str(self._ca)
        home.mkdir()
        for path, text in files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(self._fill(text))
        front = abide_run("--report report.json") if abide else []
        script = self._fill(client.script)
        return self._sandbox.start("env", "-C", home, *front, "sh", "-c", script, env=env)


@pytest.mark.parametrize("name", CLIENTS)
def test_client(name: str, sandbox: Sandbox, certificates: Certificates, faults: Faults) -> None:
    job = Job(name, sandbox, certificates.ca)
    alone = job.run("alone", abide=False)
    healthy = job.run("healthy", abide=True)
    untrusting = job.run("untrusting", abide=True, trusting=False)
    assert job.client.prints in alone.succeeds()
    assert healthy.succeeds() == alone.stdout
    assert "abide:" not in healthy.stderr
    # abide must not vouch for the host to a tool that would have refused it.
    untrusting.fails()

    faults.pending.append(Fault(lambda request: registry(request).status == 200, Response(503)))
    assert job.run("failing", abide=True).succeeds() == alone.stdout
    report = json.loads((sandbox.dir / "failing" / "report.json").read_text())
    assert (report["recovered"], report["gave_up"]) == (1, 0)
    assert [(host["host"], host["tunnelled"]) for host in report["hosts"]] == [(HOST, False)]
