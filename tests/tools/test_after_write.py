"""Using what was just created: boto3 and OpenTofu's AWS provider, against moto."""

import json
import os

import pytest

from harness import PATIENCE, Sandbox, abide_run, accepts, client, free_port
from standins.aws_lag import ROOT_KEY, Lag
from standins.server import App, Request, Response, Server, relay_to

CREATE_THEN_USE = client("create_then_use")
# Everything has one name, so that a thing of one kind could be mistaken for a new one of another.
MODULE = """
    terraform {
      required_providers { aws = { source = "registry.terraform.io/hashicorp/aws" } }
    }

    provider "aws" { s3_use_path_style = true }

    locals {
      allow = { Effect = "Allow", Action = "sts:AssumeRole" }
      by_ec2 = merge(local.allow, { Principal = { Service = "ec2.amazonaws.com" } })
      on_all = merge(local.allow, { Resource = "*" })
      trust = jsonencode({ Version = "2012-10-17", Statement = [local.by_ec2] })
      rights = jsonencode({ Version = "2012-10-17", Statement = [local.on_all] })
    }
"""
RESOURCES = {
    "s3_bucket": 'bucket = "app"',
    "s3_bucket_versioning": "bucket = aws_s3_bucket.it.id; "
    'versioning_configuration { status = "Enabled" }',
    "s3_bucket_public_access_block": "bucket = aws_s3_bucket.it.id",
    "s3_object": 'bucket = aws_s3_bucket.it.id; key = "app"; content = "x"',
    "iam_role": 'name = "app"; assume_role_policy = local.trust',
    "iam_policy": 'name = "app"; policy = local.rights',
    "iam_role_policy": 'name = "app"; role = aws_iam_role.it.id; policy = local.rights',
    "iam_role_policy_attachment": "role = aws_iam_role.it.id; policy_arn = aws_iam_policy.it.arn",
    "iam_instance_profile": 'name = "app"; role = aws_iam_role.it.id',
    "iam_user": 'name = "app"',
    "iam_access_key": "user = aws_iam_user.it.name",
    "vpc": 'cidr_block = "10.0.0.0/16"',
    "subnet": 'vpc_id = aws_vpc.it.id; cidr_block = "10.0.1.0/24"',
    "internet_gateway": "vpc_id = aws_vpc.it.id",
    "route_table": "vpc_id = aws_vpc.it.id",
    "route_table_association": "subnet_id = aws_subnet.it.id; "
    "route_table_id = aws_route_table.it.id",
    "security_group": 'name = "app"; vpc_id = aws_vpc.it.id',
    "sns_topic": 'name = "app"',
    "dynamodb_table": 'name = "app"; hash_key = "id"; billing_mode = "PAY_PER_REQUEST"; '
    'attribute {; name = "id"; type = "S"; }',
    "cloudwatch_log_group": 'name = "app"',
    "ssm_parameter": 'name = "app"; type = "String"; value = "x"',
    "ecr_repository": 'name = "app"',
}


@pytest.fixture
def moto(sandbox: Sandbox) -> App:
    sandbox.env |= {
        "AWS_ACCESS_KEY_ID": ROOT_KEY,
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    port = free_port()
    server = sandbox.start("moto_server", "-H", "127.0.0.1", "-p", str(port))
    server.runs_until(lambda: accepts(port), "moto listens")
    return relay_to(port)


def test_new_things_are_waited_for_and_mistyped_ones_are_not(sandbox: Sandbox, moto: App) -> None:
    lag = Lag(moto, PATIENCE)
    with Server(lag) as front:
        sandbox.env["AWS_ENDPOINT_URL"] = front.url
        alone = json.loads(sandbox.start(*CREATE_THEN_USE, "alone").succeeds())
        lag.seconds = 5
        # One run, so that the mistyped calls come while abide remembers much that is new.
        script = '"$@" right && "$@" wrong x'
        run = sandbox.start(*abide_run(""), "sh", "-c", script, "sh", *CREATE_THEN_USE)
        right, wrong = map(json.loads, run.succeeds().splitlines())

    assert "ok" not in alone.values()
    assert right == dict.fromkeys(alone, "ok")
    assert wrong == alone
    held = {name: at[-1] - at[0] for name, at in lag.refusals.items() if name.endswith("x")}
    assert len(held) == len(alone)
    assert max(held.values()) < 6, held


@pytest.mark.skipif(not os.environ.get("ABIDE_TOOLS_SLOW"), reason="needs tests/tools/run --slow")
def test_no_expected_404_of_the_aws_provider_is_held(sandbox: Sandbox, moto: App) -> None:
    statuses = []

    def count(request: Request) -> Response:
        response = moto(request)
        statuses.append(response.status)
        return response

    blocks = (f'resource "aws_{kind}" "it" {{; {keys}; }}' for kind, keys in RESOURCES.items())
    sandbox.write("main.tf", MODULE + "\n".join(blocks).replace("; ", "\n"))
    sandbox.start(
        "tofu", "init", f"-plugin-dir={os.environ['ABIDE_TOOLS_SLOW']}/plugins"
    ).succeeds()
    with Server(count) as front:
        sandbox.env["AWS_ENDPOINT_URL"] = front.url
        sandbox.env["AWS_ENDPOINT_URL_S3_CONTROL"] = front.url.replace("127.0.0.1", "localhost")
        script = "tofu apply -auto-approve && tofu refresh && tofu destroy -auto-approve"
        run = sandbox.start(*abide_run("--report report.json"), "sh", "-c", script)
        run.runs_until(lambda: "Apply complete" in run.stdout, "the apply is complete")
        run.runs_until(lambda: "Destroying" in run.stdout, "the destroy begins")
        assert f"{len(RESOURCES)} destroyed" in run.succeeds()

    report = json.loads((sandbox.dir / "report.json").read_text())
    print(f"{len(statuses)} calls, {statuses.count(404)} of them 404s")
    assert statuses.count(404) > 10
    assert report["requests"] > 100
    assert (report["recovered"], report["gave_up"], report["waited_ms"]) == (0, 0, 0)
