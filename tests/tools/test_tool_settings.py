"""A tool's own CA and proxy settings hold under a bare run: each script ends as it does alone."""

import base64
import os
import shutil
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from harness import Process, Sandbox, abide_run, free_port
from servers import Certificates
from standins.faults import Fault, Faults
from standins.registry import GREETING, HOST, URL, registry
from standins.server import Response, Server

HELLO = f"{URL}/bucket/hello"
CURL = f"curl -fsS {HELLO}"
WGET = f"wget -qO- {HELLO}"
GIT = f"git ls-remote {URL}/repo.git"
NPM = f"npm view --no-update-notifier --fetch-retries 0 --registry {URL}/npm greeting version"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/nonexistent"
GIT_PAIR = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "http.sslCAInfo",
    "GIT_CONFIG_VALUE_0": "ca.pem",
}


@pytest.fixture(autouse=True)
def faults(sandbox: Sandbox, certificates: Certificates) -> Iterator[Faults]:
    """The registry, whose CA is in `ca.pem` and is trusted by nothing."""
    del sandbox.env["SSL_CERT_FILE"]
    sandbox.env["NPM_CONFIG_GLOBALCONFIG"] = "/nonexistent"
    shutil.copy(certificates.ca, sandbox.dir / "ca.pem")
    faults = Faults(registry)
    with Server(faults, tls=(HOST, certificates.server_context())):
        yield faults


def bare(sandbox: Sandbox, script: str) -> Process:
    if not shutil.which(program := script.split()[0]):
        pytest.skip(f"{program} is not installed")
    return sandbox.start(*abide_run(""), "sh", "-ec", script)


def fail_once(faults: Faults) -> None:
    faults.pending.append(Fault(lambda request: registry(request).status == 200, Response(503)))


@pytest.mark.parametrize(
    ("script", "files", "env"),
    [
        (CURL, {".curlrc": "cacert = ca.pem"}, {}),
        (CURL, {".curlrc": '--cacert "ca.pem"'}, {"CURL_CA_BUNDLE": "/dev/null"}),
        (CURL, {}, {"CURL_CA_BUNDLE": "trusted.pem"}),
        (CURL, {}, {"SSL_CERT_FILE": "trusted.pem"}),
        (GIT, {}, GIT_PAIR),
        (NPM, {".npmrc": 'ca="PEM"'}, {}),
    ],
)
def test_a_ca_that_abide_finds_gets_retries(
    script: str, files: dict[str, str], env: dict[str, str], sandbox: Sandbox, faults: Faults
) -> None:
    trust = "openssl x509 -in ca.pem -addtrust serverAuth -out trusted.pem"
    sandbox.start(*trust.split()).succeeds()
    pem = (sandbox.dir / "ca.pem").read_text().replace("\n", r"\n")
    for name, text in files.items():
        sandbox.write(name, text.replace("PEM", pem))
    sandbox.env |= env
    fail_once(faults)
    run = bare(sandbox, script)
    assert run.succeeds()
    assert "recovered 1" in run.stderr


@pytest.mark.parametrize(
    "script",
    [
        f"git -c http.sslCAInfo=ca.pem ls-remote {URL}/repo.git",
        f"git config --global http.sslCAInfo $PWD/ca.pem; {GIT}",
        f"curl -V >&2; echo cacert=ca.pem > ~/.curlrc; {CURL}",
        f"wget -V >&2; echo ca_certificate=ca.pem > ~/.wgetrc; {WGET}",
        f"npm config set --no-update-notifier cafile ca.pem; {NPM}",
    ],
)
def test_a_ca_that_the_command_names_is_not_hidden(script: str, sandbox: Sandbox) -> None:
    assert bare(sandbox, script).succeeds()


def test_a_ca_file_that_the_command_has_yet_to_fetch(sandbox: Sandbox) -> None:
    sandbox.env["CURL_CA_BUNDLE"] = "later.pem"
    assert bare(sandbox, f"cp ca.pem later.pem; {CURL}").succeeds() == GREETING


def test_a_root_that_is_rejected_for_servers_stays_so(sandbox: Sandbox) -> None:
    reject = "openssl x509 -in ca.pem -addreject serverAuth -out rejected.pem"
    sandbox.start(*reject.split()).succeeds()
    sandbox.env["CURL_CA_BUNDLE"] = "rejected.pem"
    assert bare(sandbox, CURL).wait() == sandbox.start("sh", "-c", CURL).wait() == 60


@pytest.mark.parametrize(
    "script", [CURL, WGET, GIT, NPM, f"python -c \"import requests; requests.get('{HELLO}')\""]
)
def test_ssl_cert_file_counts_for_every_tool(script: str, sandbox: Sandbox, faults: Faults) -> None:
    sandbox.env["SSL_CERT_FILE"] = str(sandbox.dir / "ca.pem")
    fail_once(faults)
    run = bare(sandbox, script)
    run.succeeds()
    assert "recovered 1" in run.stderr


def test_openssl_finds_the_runs_ca_in_gits_folder(sandbox: Sandbox) -> None:
    """curl stands for a git built on OpenSSL, which seeks a CA in a folder by its digest."""
    sandbox.env["SSL_CERT_FILE"] = str(sandbox.dir / "ca.pem")
    script = f'curl -fsS --cacert ca.pem --capath "$GIT_SSL_CAPATH" {HELLO}'
    assert bare(sandbox, script).succeeds() == GREETING


@pytest.mark.parametrize("curlrc", [None, "silent"])
def test_curl_shows_no_answer_to_the_connect(curlrc: str | None, sandbox: Sandbox) -> None:
    sandbox.env["CURL_CA_BUNDLE"] = "ca.pem"
    if curlrc:
        sandbox.write(".curlrc", curlrc)
    run = bare(sandbox, f"curl -sI {URL}/missing | head -1")
    assert " 404" in run.succeeds()
    assert run.stderr == ""


def test_another_user_can_read_what_holds_no_secret(sandbox: Sandbox) -> None:
    if subprocess.run([*AS_NOBODY.split(), "true"], check=False).returncode:
        pytest.skip("there is no second user in this namespace")
    settings = f"ca_certificate = {sandbox.dir}/ca.pem\ntries = 1\n"
    sandbox.write(".wgetrc", settings)
    assert bare(sandbox, f"{AS_NOBODY} {WGET}").succeeds() == GREETING
    sandbox.write(".wgetrc", f"{settings}http_password = s3cret\n")
    assert "denied" in bare(sandbox, f'{AS_NOBODY} cat "$WGETRC"').fails()


class PasswordProxy(socketserver.StreamRequestHandler):
    """Tunnels to the registry for whoever sends the password."""

    def handle(self) -> None:
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if base64.b64encode(b"me:s3cret") not in head:
            self.wfile.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def pipe(source: socket.socket, sink: socket.socket) -> None:
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection((HOST, 443)) as server:
            threading.Thread(target=pipe, args=[server, self.connection], daemon=True).start()
            pipe(self.connection, server)


def test_a_proxys_password_in_the_tools_own_file(sandbox: Sandbox) -> None:
    port = free_port()
    sandbox.env["https_proxy"] = f"http://127.0.0.1:{port}"
    sandbox.write(".curlrc", "cacert = ca.pem\nproxy-user = me:s3cret\n")
    sandbox.write(".wgetrc", "ca_certificate = ca.pem\nproxy_user = me\nproxy_password = s3cret\n")
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), PasswordProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            run = bare(sandbox, f"{WGET}; {CURL}")
            assert run.succeeds() == GREETING * 2
        finally:
            proxy.shutdown()
    assert run.stderr.count("goes around abide") == 2


def test_an_index_on_loopback_is_retried_under_its_own_address(sandbox: Sandbox) -> None:
    faults = Faults(registry)
    with Server(faults) as index:
        sandbox.env["PIP_INDEX_URL"] = f"{index.url}/simple"
        fail_once(faults)
        flags = "--disable-pip-version-check --retries 0 --dry-run --quiet --report -"
        assert f'"{index.url}/greeting' in bare(sandbox, f"pip install {flags} greeting").succeeds()


@pytest.mark.skipif(not os.environ["ABIDE_TOOLS_CLIENTS"], reason="needs --slow")
def test_uv_locks_the_indexs_own_address(sandbox: Sandbox) -> None:
    uv = Path(os.environ["ABIDE_TOOLS_CLIENTS"]) / "bin" / "uv"
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["greeting"]\n'
    sandbox.write("pyproject.toml", project)
    faults = Faults(registry)
    with Server(faults) as index:
        sandbox.env |= {"UV_DEFAULT_INDEX": f"{index.url}/simple", "UV_HTTP_RETRIES": "0"}
        fail_once(faults)
        bare(sandbox, f"{uv} lock").succeeds()
    assert f'registry = "{index.url}/simple"' in (sandbox.dir / "uv.lock").read_text()
