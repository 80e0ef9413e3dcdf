"""Real Prometheus, OpenSearch and MinIO, each with a real client, while they start."""

import json
import os

from clusters import Minio, OpenSearch, StartingPrometheus, needs_slow_programs
from harness import Sandbox, abide_run, abide_wait, client


def test_promtool_queries_a_prometheus_that_is_starting(sandbox: Sandbox) -> None:
    prometheus = StartingPrometheus(sandbox)
    sandbox.env["PROMETHEUS_URL"] = prometheus.url
    query = "sh", "-c", 'promtool query instant "$PROMETHEUS_URL" 41+1'
    assert "503" in sandbox.start(*query).fails()

    waiting = sandbox.start(*abide_wait(f"{prometheus.url}/-/ready"), *query)
    waiting.runs_until(lambda: "answered 503" in waiting.stderr, "it waits")
    retrying = sandbox.start(*abide_run("--deadline 2m"), *query)
    retrying.runs_until(lambda: "prometheus-starting" in retrying.stderr, "it is retried")
    prometheus.finish_starting()

    assert "42" in waiting.succeeds()
    assert "42" in retrying.succeeds()


@needs_slow_programs
def test_opensearch_py_indexes_one_document_in_a_node_that_is_starting(sandbox: Sandbox) -> None:
    node = OpenSearch(sandbox)
    sandbox.env["OPENSEARCH_URL"] = node.url
    index = [f"{os.environ['ABIDE_TOOLS_SLOW']}/bin/python", client("index_document")[1]]
    assert "ConnectionError" in sandbox.start(*index).fails()

    indexing = sandbox.start(*abide_run("--wait"), *index)
    indexing.runs_until(lambda: "is waiting" in indexing.stderr, "it waits")
    node.start().runs_until(lambda: not indexing.running, "the client is done")

    assert indexing.succeeds() == "1\n"
    assert "probes pass" in indexing.stderr


@needs_slow_programs
def test_opentofu_saves_its_state_while_minio_restarts(sandbox: Sandbox) -> None:
    minio = Minio(sandbox)
    sandbox.env |= {
        "AWS_ENDPOINT_URL": minio.url,
        "AWS_ACCESS_KEY_ID": minio.access_key,
        "AWS_SECRET_ACCESS_KEY": minio.secret_key,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CHECKPOINT_DISABLE": "1",
    }
    module = f"""
        terraform {{
          backend "s3" {{
            bucket                      = "{minio.bucket}"
            key                         = "main.tfstate"
            use_lockfile                = true
            use_path_style              = true
            skip_credentials_validation = true
            skip_requesting_account_id  = true
            max_retries                 = 1
          }}
        }}

        resource "terraform_data" "only" {{
          provisioner "local-exec" {{
            command = "touch midway; until [ -e proceed ]; do sleep 0.05; done"
          }}
        }}
    """
    sandbox.write("main.tf", module)
    sandbox.start("tofu", "init").succeeds()

    apply = sandbox.start(
        *abide_run(""),
        "tofu",
        "apply",
        "-auto-approve",
    )
    apply.runs_until((sandbox.dir / "midway").exists, "the apply is under way")
    minio.kill()
    (sandbox.dir / "proceed").touch()
    apply.runs_until(lambda: "is waiting" in apply.stderr, "the state write is held")
    minio.start()

    assert "Apply complete" in apply.succeeds()
    state = json.loads(sandbox.start("tofu", "state", "pull").succeeds())
    assert [resource["name"] for resource in state["resources"]] == ["only"]
    # A plan needs the lock, so it was released.
    assert "No changes" in sandbox.start("tofu", "plan").succeeds()
