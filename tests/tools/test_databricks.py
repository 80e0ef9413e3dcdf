"""databricks-sdk against a new workspace."""

from collections.abc import Iterator

import pytest

from harness import Abide, Sandbox, abide_run, client
from servers import Certificates
from standins.databricks_workspace import NO_ENVIRONMENT, NODE_TYPE, TOKEN, Workspace
from standins.server import Server

HOST = "adb-1234.azuredatabricks.net"
CREATE_CLUSTER = client("create_cluster")
CONFIG = f"""
    upstreams:
      databricks:
        url: https://{HOST}
        listen: 127.0.0.1:0
        deadline: 50s
        retry:
          transient_errors:
            - UnknownWorkerEnvironmentException
            - does not have any associated worker environments
"""


@pytest.fixture
def workspace() -> Workspace:
    return Workspace()


@pytest.fixture(autouse=True)
def server(sandbox: Sandbox, certificates: Certificates, workspace: Workspace) -> Iterator[Server]:
    with Server(workspace, tls=(HOST, certificates.server_context())) as server:
        sandbox.env |= {
            "DATABRICKS_HOST": server.url,
            "DATABRICKS_AUTH_TYPE": "pat",
            "DATABRICKS_TOKEN": TOKEN,
            "REQUESTS_CA_BUNDLE": str(certificates.ca),
        }
        yield server


def test_fails_without_abide(sandbox: Sandbox, workspace: Workspace) -> None:
    assert NO_ENVIRONMENT in sandbox.start(*CREATE_CLUSTER, NODE_TYPE).fails()
    assert workspace.creates == 1
    assert workspace.clusters == []


def test_creates_one_cluster_in_a_workspace_that_is_down_then_flaps(
    sandbox: Sandbox, workspace: Workspace, server: Server
) -> None:
    server.stop()
    abide = Abide(sandbox, CONFIG)

    sdk = sandbox.start(*CREATE_CLUSTER, env={"DATABRICKS_HOST": abide.url})
    sdk.runs_until(abide.is_holding, "its first call is held")
    server.start()

    assert sdk.succeeds().split() == workspace.clusters == ["cluster-1"]
    assert workspace.creates == 4


def test_probes_hold_the_sdk_until_the_flapping_ends(
    sandbox: Sandbox, workspace: Workspace, server: Server
) -> None:
    server.stop()
    workspace.listings = [True, True, False, True, False]
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          databricks:
            url: https://{HOST}
            listen: 127.0.0.1:0
            presets: databricks
            readiness:
              interval: 100ms
              probes:
                - path: /api/2.0/clusters/list-node-types
                  headers:
                    Authorization: Bearer ${{DATABRICKS_TOKEN}}
        """,
    )

    sdk = sandbox.start(*CREATE_CLUSTER, env={"DATABRICKS_HOST": abide.url})
    sdk.runs_until(abide.is_holding, "its first call is held")
    server.start()

    assert sdk.succeeds().split() == workspace.clusters == ["cluster-1"]
    # The probes met every failing listing, which left only the creates to retry.
    assert workspace.listings == []
    assert abide.retries("databricks-worker-environment") == workspace.failing_creates


def test_creates_one_cluster_under_abide_run(sandbox: Sandbox, workspace: Workspace) -> None:
    sdk = sandbox.start(*abide_run("--preset databricks --env DATABRICKS_HOST"), *CREATE_CLUSTER)

    assert sdk.succeeds().split() == workspace.clusters == ["cluster-1"]
    assert workspace.creates == 4
    assert "databricks-worker-environment" in sdk.stderr


def test_a_permanent_error_is_handed_over_at_once(sandbox: Sandbox, workspace: Workspace) -> None:
    abide = Abide(sandbox, CONFIG)

    sdk = sandbox.start(*CREATE_CLUSTER, "Tiny", env={"DATABRICKS_HOST": abide.url})

    assert "InvalidParameterValue: Node type Tiny is not supported" in sdk.fails()
    assert workspace.creates == 1


def test_run_wait_starts_the_sdk_once_the_workspace_has_stopped_flapping(
    sandbox: Sandbox, workspace: Workspace, server: Server
) -> None:
    server.stop()
    sdk = sandbox.start(*abide_run("--wait"), *CREATE_CLUSTER)
    sdk.runs_until(lambda: "DATABRICKS_HOST is waiting" in sdk.stderr, "it waits")
    server.start()

    assert sdk.succeeds().split() == workspace.clusters == ["cluster-1"]
    assert workspace.listings == []
    assert "4 of 5 passes" in sdk.stderr
