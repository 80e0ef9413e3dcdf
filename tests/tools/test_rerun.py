"""`abide run --rerun` with real tools: what no resend can rescue, and what is run only once."""

import json
import random
import sys
import time

import pytest

from clusters import needs_slow_programs
from harness import abide_run
from standins.databricks_workspace import NO_ENVIRONMENT, TOKEN, Workspace, error
from standins.git_cgi import http_backend
from standins.server import Response, Server

RERUN = "--rerun 30m --report report.json"
# The one address of the suite that is not on loopback.
HOST, ADDRESS = "files.example.com", "192.0.2.20"
WORKSPACE = "adb-1234.azuredatabricks.net"
CREATE_CLUSTER = """
import sys
from databricks.sdk import WorkspaceClient
from databricks.sdk.config import Config

patience = {"retry_timeout_seconds": 1} if sys.argv[1] == "impatient" else {}
clusters = WorkspaceClient(config=Config(host=sys.argv[2], auth_type="pat", **patience)).clusters
node_type = clusters.list_node_types().as_dict()["node_types"][0]["node_type_id"]
print(clusters.create(spark_version="15.4", node_type_id=node_type, num_workers=1).cluster_id)
"""


@pytest.fixture(autouse=True)
def trust(sandbox, certificates):
    sandbox.env |= dict.fromkeys(["REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"], str(certificates.ca))


def outcome(sandbox):
    report = json.loads((sandbox.dir / "report.json").read_text())
    return report["exit_code"], report["runs"], report["transient"]


class NewWorkspace:
    """Its name resolves only after `publish`, and it creates nothing while it `flaps`."""

    def __init__(self, sandbox, certificates, cleanup):
        self.flaps = True
        self.workspace = Workspace()
        self.workspace.listings, self.workspace.failing_creates = [], 0
        self._sandbox = sandbox
        self._hosts = sandbox.write("hosts", "127.0.0.1 localhost\n")
        self._chance = random.Random(0)
        cleanup.enter_context(Server(self._answer, tls=(ADDRESS, certificates.server_context())))

    def _answer(self, request):
        is_lucky = request.method == "GET" and self._chance.random() < 0.5
        if self.flaps and request.path.startswith("/api/") and not is_lucky:
            return error(400, "BAD_REQUEST", NO_ENVIRONMENT)
        return self.workspace(request)

    def publish(self):
        self._hosts.write_text(f"127.0.0.1 localhost\n{ADDRESS} {WORKSPACE}\n")

    def start_sdk(self, flags, patience):
        """As in one `terraform apply`, abide is not told of the host beforehand."""
        own_hosts = ["unshare", "--mount", "sh", "-ec", 'mount --bind hosts /etc/hosts; exec "$@"']
        sdk = [sys.executable, "-c", CREATE_CLUSTER, patience, f"https://{WORKSPACE}"]
        command = [*own_hosts, "sh", *abide_run(flags), "env", f"DATABRICKS_TOKEN={TOKEN}", *sdk]
        return self._sandbox.start(*command)


def test_the_databricks_sdk_outlasts_a_missing_name_and_then_the_flapping(
    sandbox, certificates, cleanup
):
    new = NewWorkspace(sandbox, certificates, cleanup)
    sdk = new.start_sdk(f"{RERUN} --deadline 500ms", "impatient")

    sdk.runs_until(lambda: f"run again: {WORKSPACE}" in sdk.stderr, "it waits for the name")
    new.publish()
    sdk.runs_until(lambda: "got 400; running it again" in sdk.stderr, "the SDK has given up")
    new.flaps = False

    assert sdk.succeeds().split() == new.workspace.clusters == ["cluster-1"]
    assert outcome(sandbox) == (0, 3, False)


@needs_slow_programs
def test_the_databricks_sdk_with_its_own_patience_outlasts_seven_minutes(
    sandbox, certificates, cleanup
):
    new = NewWorkspace(sandbox, certificates, cleanup)
    sdk = new.start_sdk(RERUN, "patient")

    time.sleep(20)
    new.publish()
    time.sleep(420)
    new.flaps = False

    assert sdk.succeeds().split() == new.workspace.clusters == ["cluster-1"]
    assert outcome(sandbox)[1] > 1
    print(*(line for line in sdk.stderr.splitlines() if "running it again" in line), sep="\n")


def test_a_clone_that_is_cut_in_its_pack_is_made_again(sandbox, certificates, cleanup):
    blob = random.Random(0).randbytes(2 << 20)
    (sandbox.dir / "origin").mkdir()
    (sandbox.dir / "origin" / "blob").write_bytes(blob)
    commit = "git init; git add blob; git -c user.name=T -c user.email=t@example.com commit -m a"
    sandbox.start("sh", "-ec", f"cd origin; {commit}").succeeds()
    backend, packs = http_backend(sandbox), []

    def half_of(body):
        yield body[: len(body) // 2]
        raise ConnectionError

    def serve(request):
        response = backend(request)
        if len(response.body) > len(blob):
            packs.append(request)
            if len(packs) == 1:
                response.body = half_of(response.body)
        return response

    cleanup.enter_context(Server(serve, tls=(HOST, certificates.server_context())))
    git = sandbox.start(*abide_run(RERUN), "git", "clone", f"https://{HOST}/origin/.git", "clone")

    git.succeeds()
    assert (sandbox.dir / "clone" / "blob").read_bytes() == blob
    assert outcome(sandbox) == (0, 2, False)
    assert "git-upload-pack failed: its response broke off" in git.stderr


def test_a_failing_pytest_is_run_once_despite_two_blips(sandbox, certificates, cleanup):
    """abide rescues the first blip. It may not resend the second, which the test gets over."""
    seen = []

    def serve(request):
        seen.append(request.method)
        return Response(503 if seen.count(request.method) == 1 else 200)

    cleanup.enter_context(Server(serve, tls=(HOST, certificates.server_context())))
    sandbox.write(
        "test_orders.py",
        f"""
        import requests

        def test_orders():
            assert requests.get("https://{HOST}/orders").ok
            assert [requests.post("https://{HOST}/orders").ok for _ in "ab"] == [False, True]
            assert "a bug" == "no bug"
        """,
    )
    tests = sandbox.start(*abide_run(RERUN), "pytest", "-p", "no:cacheprovider", "test_orders.py")

    tests.fails()
    assert "'a bug' == 'no bug'" in tests.stdout
    assert seen == ["GET", "GET", "POST", "POST"]
    assert outcome(sandbox) == (1, 1, False)
