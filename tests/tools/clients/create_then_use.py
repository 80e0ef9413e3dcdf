"""Creates nine things with boto3, uses each at once, and prints the outcomes as JSON.

    create_then_use.py PREFIX [TYPO]

TYPO is added to each name where it is used.
"""

import io
import json
import sys
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.exceptions import ClientError

PREFIX, TYPO = sys.argv[1], "".join(sys.argv[2:])
iam, sts, functions, ec2, s3 = (boto3.client(s) for s in ("iam", "sts", "lambda", "ec2", "s3"))


def policy(**statement: object) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


def role_arn(name: str) -> str:
    trust = policy(Principal={"Service": "lambda.amazonaws.com"}, Action="sts:AssumeRole")
    created = iam.create_role(RoleName=f"{PREFIX}-{name}", AssumeRolePolicyDocument=trust)
    return f"{created['Role']['Arn']}{TYPO}"


def role(name: str) -> str:
    return role_arn(name).rpartition("/")[2]


def vpc() -> str:
    return f"{ec2.create_vpc(CidrBlock='10.0.0.0/16')['Vpc']['VpcId']}{TYPO}"


def bucket(name: str) -> str:
    s3.create_bucket(Bucket=f"{PREFIX}-{name}")
    return f"{PREFIX}-{name}{TYPO}"


def use_new_key() -> object:
    iam.create_user(UserName=PREFIX)
    key = iam.create_access_key(UserName=PREFIX)["AccessKey"]
    session = boto3.Session(key["AccessKeyId"] + TYPO, key["SecretAccessKey"])
    return session.client("sts").get_caller_identity()


def create_function() -> object:
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("main.py", "")
    return functions.create_function(
        FunctionName=PREFIX,
        Role=role_arn("lambda"),
        Runtime="python3.12",
        Handler="main.run",
        Code={"ZipFile": code.getvalue()},
    )


CALLS: dict[str, Callable[[], object]] = {
    "GetRole": lambda: iam.get_role(RoleName=role("get")),
    "PutRolePolicy": lambda: iam.put_role_policy(
        RoleName=role("put"), PolicyName="read", PolicyDocument=policy(Action="s3:*", Resource="*")
    ),
    "AssumeRole": lambda: sts.assume_role(RoleArn=role_arn("assume"), RoleSessionName="test"),
    "CreateFunction": create_function,
    "GetCallerIdentity": use_new_key,
    "DescribeVpcs": lambda: ec2.describe_vpcs(VpcIds=[vpc()]),
    "CreateTags": lambda: ec2.create_tags(Resources=[vpc()], Tags=[{"Key": "a", "Value": "b"}]),
    "PutObject": lambda: s3.put_object(Bucket=bucket("objects"), Key="report", Body=b"x"),
    "PutBucketVersioning": lambda: s3.put_bucket_versioning(
        Bucket=bucket("versions"), VersioningConfiguration={"Status": "Enabled"}
    ),
}


def outcome(call: Callable[[], object]) -> str:
    try:
        call()
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    return "ok"


with ThreadPoolExecutor(len(CALLS)) as pool:
    print(json.dumps(dict(zip(CALLS, pool.map(outcome, CALLS.values()), strict=True))))
