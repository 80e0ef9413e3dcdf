"""Real tools, run as a second user of the machine, are lent nothing of the first user's."""

import json
import os
import subprocess
from collections.abc import Iterator

import pytest

from clusters import needs_slow_programs
from harness import Sandbox, abide_run, accepts, free_port
from servers import Certificates
from standins.server import Request, Response, Server

# It keeps the environment, as `sudo -E -u nobody` does.
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run([*AS_NOBODY.split(), "true"], check=False).returncode != 0,
    reason="only root can become another user",
)


@pytest.fixture
def corporate_proxy(sandbox: Sandbox) -> Iterator[list[Request]]:
    """Answers every plain request itself, and lists them."""
    seen: list[Request] = []

    def app(request: Request) -> Response:
        seen.append(request)
        return Response(200 if request.headers["Proxy-Authorization"] else 407, b"reached\n")

    with Server(app) as server:
        sandbox.env["http_proxy"] = server.url.replace("//", "//me:hunter2@")
        yield seen


@pytest.mark.parametrize("fetch", ["curl -fsS", "wget --tries=1 -qO-"])
def test_a_proxy_password(fetch: str, sandbox: Sandbox, corporate_proxy: list[Request]) -> None:
    get = f"{fetch} http://intranet.example.com/ || echo refused"
    only_the_port = 'env -i PATH="$PATH" http_proxy="http://${http_proxy#*@}"'
    steps = [get, f"{AS_NOBODY} {get}", f"{AS_NOBODY} {only_the_port} {get}"]
    run = sandbox.start(*abide_run(""), "sh", "-c", "; ".join(steps))
    assert run.succeeds().split() == ["reached", "reached", "refused"]
    assert len(corporate_proxy) == 2


@needs_slow_programs
def test_the_vault_clis_client_certificate(sandbox: Sandbox, certificates: Certificates) -> None:
    port = free_port()
    listener = {
        "address": f"127.0.0.1:{port}",
        "cluster_address": f"127.0.0.1:{free_port()}",
        "tls_cert_file": str(certificates.cert),
        "tls_key_file": str(certificates.key),
        "tls_client_ca_file": str(certificates.ca),
        "tls_require_and_verify_client_cert": True,
    }
    config = {"storage": {"inmem": {}}, "listener": {"tcp": listener}, "disable_mlock": True}
    path = sandbox.write("vault.json", json.dumps(config))
    server = sandbox.start("vault", "server", f"-config={path}")
    server.runs_until(lambda: accepts(port), "Vault listens")
    sandbox.env |= {
        "VAULT_ADDR": f"https://127.0.0.1:{port}",
        "VAULT_CACERT": str(certificates.ca),
        "VAULT_CLIENT_CERT": str(certificates.cert),
        "VAULT_CLIENT_KEY": str(certificates.key),
    }
    curl = 'curl -sk -o /dev/null -w "%{http_code}\\n" "$VAULT_ADDR/v1/sys/seal-status"'
    steps = ["vault status | grep -c ^Sealed", curl, f"{AS_NOBODY} {curl}", "true"]
    run = sandbox.start(*abide_run(""), "sh", "-c", "; ".join(steps))
    assert run.succeeds().split() == ["1", "200", "000"]
    assert "another user" in run.stderr
