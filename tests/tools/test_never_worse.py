"""Under a bare run, what abide cannot read ends as it would have without it."""

import base64
import hashlib
import json
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import Process, Sandbox, abide_run
from servers import Certificates
from standins.registry import GREETING, HOST, URL, registry
from standins.server import Server

HELLO = f"{URL}/bucket/hello"


@pytest.fixture
def server(certificates: Certificates) -> Iterator[None]:
    with Server(registry, tls=(HOST, certificates.server_context())):
        yield


def bare(sandbox: Sandbox, script: str) -> Process:
    return sandbox.start(*abide_run("--report report.json"), "sh", "-c", script)


def only_host(sandbox: Sandbox) -> Any:
    (host,) = json.loads((sandbox.dir / "report.json").read_text())["hosts"]
    return host


def test_mutual_tls(sandbox: Sandbox, certificates: Certificates) -> None:
    context = certificates.server_context()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(certificates.ca)
    with Server(registry, tls=(HOST, context)):
        curl = bare(
            sandbox, f"curl -sS --cert {certificates.cert} --key {certificates.key} {HELLO}"
        )
        assert curl.succeeds() == GREETING
        assert "client certificate" in only_host(sandbox)["unread_because"]
        bare(sandbox, f"curl -sS {HELLO}").fails()


@pytest.mark.usefixtures("server")
def test_a_ca_that_only_the_tool_knows(sandbox: Sandbox, certificates: Certificates) -> None:
    del sandbox.env["SSL_CERT_FILE"]
    assert bare(sandbox, f"curl -sS --cacert {certificates.ca} {HELLO}").succeeds() == GREETING
    assert bare(sandbox, f"curl -sS --insecure {HELLO}").succeeds() == GREETING
    assert bare(sandbox, f"curl -sS {HELLO}").wait() == 60
    assert only_host(sandbox)["tunnelled"]


def pin(cert: Path) -> str:
    extract = ["openssl", "x509", "-pubkey", "-noout", "-in", str(cert)]
    lines = subprocess.run(extract, check=True, capture_output=True).stdout.splitlines()
    digest = hashlib.sha256(base64.b64decode(b"".join(lines[1:-1]))).digest()
    return base64.b64encode(digest).decode()


@pytest.mark.usefixtures("server")
@pytest.mark.parametrize("client", ["curl-pin", "curl-ca", "python"])
def test_a_client_that_refuses_abide_fails_once(
    client: str, sandbox: Sandbox, certificates: Certificates
) -> None:
    ca = certificates.ca
    fetch = {
        "curl-pin": f"curl -sS --pinnedpubkey sha256//{pin(certificates.cert)} {HELLO}",
        "curl-ca": f"curl -sS --cacert {ca} {HELLO}",
        "python": f"python -c \"import requests; requests.get('{HELLO}', verify='{ca}')\"",
    }[client]
    run = bare(sandbox, f"for _ in 1 2 3; do {fetch} >&2 && echo works || echo fails; done")
    assert run.succeeds().split() == ["fails", "works", "works"]
    assert "refused abide's certificate" in only_host(sandbox)["unread_because"]
    assert "around" not in run.stderr


def test_a_name_that_does_not_exist(sandbox: Sandbox) -> None:
    run = abide_run("")
    complaint = sandbox.start(*run, "curl", "-sS", "https://typo.example.com/").fails()
    assert "a connection to typo.example.com:443 failed" in complaint
    assert "does not resolve" in complaint


def test_a_host_that_is_down_leaves_no_file_and_no_success(sandbox: Sandbox) -> None:
    sandbox.write("tool.tgz", "old")
    run = sandbox.start(
        *abide_run("--deadline 200ms"), "curl", "-so", "tool.tgz", f"http://{HOST}/"
    )
    assert "connection refused" in run.fails()
    assert (sandbox.dir / "tool.tgz").read_text() == "old"
