"""Compares the `aws` preset with botocore and with Terraform's AWS provider.

Each error that they retry is built as the service would send it, and put through abide. The exit
code is 1 if abide would resend a write that may have run.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import aws_models
import go_source
import proxy
from aws_models import Json, Service
from proxy import Proxy, Response

ROOT = Path(__file__).resolve().parents[2]
PRESET = ROOT / "config/presets/aws.yaml"

# The provider's folders that are not named like botocore's models, hyphens aside.
FOLDERS = {
    "appautoscaling": "application-autoscaling",
    "bedrockagentcore": "bedrock-agentcore-control",
    "configservice": "config",
    "deploy": "codedeploy",
    "elasticsearch": "es",
    "sfn": "stepfunctions",
}
TOKEN_NAME = re.compile(r"client(request)?token|idempotencytoken|creat(orrequestid|iontoken)", re.I)
# How the documentation describes a token that the model does not mark as one.
TOKEN_PURPOSE = re.compile(
    r"idempoten|once|one time|twice|duplicate|retry|multiple times"
    r"|unique.* request|identify the req",
    re.I,
)
READ_NAME = re.compile(r"Describe|List|Get|Batch(Get|Describe)|TransactGet|Search|Lookup")
OTHER_READS = ("Query", "Scan", "FilterLogEvents")
# Named like a read, but each has an effect.
NOT_READS = ("GetActivityTask", "GetId", "GetTokensFromRefreshToken")
# What a PUT or a DELETE must be called for a repeat to leave things as one call would.
REPEATABLE = {
    "PUT": re.compile("Put|Update|Modify|Tag|Untag|Upload|Copy"),
    "DELETE": re.compile(
        "(Batch|Start)?Delete|Untag|Remove|Dis(as)?sociate|Deregister|Detach|Disable|Deactivate"
        "|Cancel|Stop|Abort|Terminate|Revoke|Reject|Release|Expire|Unsubscribe|Reset|Flush|Clear"
    ),
}
# A repeat of these changes nothing. It is told that the name is taken, or that the source is gone.
S3_REPEATABLE = re.compile("Create(Bucket|AccessPoint)|RenameObject")
FAILURE = re.compile("Timeout|Internal|Unavailable")
MISSING = re.compile("NotFound|NoSuch")
SERVER_ERROR = Response(500)

# What is checked, and whether abide resent it.
Results = Iterable[tuple[str, bool]]


def refresh(services: Iterable[Service]) -> None:
    """Writes the 4xx codes that every service using them marks as retryable."""
    marks: dict[str, list[bool]] = defaultdict(list)
    for service in services:
        for name, shape in service.exceptions():
            refused = service.error(name).status < 500 and "Timeout" not in name
            throttling = service.error(name).status == 429
            marks[name].append("retryable" in shape and refused and not throttling)
    lines = "".join(f"        - {name}\n" for name in sorted(marks) if all(marks[name]))
    block = re.compile(r"(# generated: retryable\n).*?( +# end\n)", re.DOTALL)
    PRESET.write_text(block.sub(rf"\1{lines}\2", PRESET.read_text()))


def provider_errors(abide: Proxy, services: dict[str, Service], provider: Path) -> Results:
    by_folder = {name.replace("-", ""): service for name, service in services.items()}
    resent: dict[str, bool] = {}
    for error in go_source.retried_errors(provider):
        service = services.get(FOLDERS.get(error.service, "")) or by_folder.get(error.service)
        # Without the operation, a bare code could be any of the service's errors.
        if not service or not (error.operation or error.phrase):
            continue
        operation = error.operation if error.operation in service.operations else a_write(service)
        response = service.error(error.code or "ValidationException", error.phrase or "Example.")
        label = f"{error.service} {error.operation or '*'}: {error.code} {error.phrase[:70]!r}"
        if response.status >= 500 or FAILURE.search(error.code):
            label = f"(the write may have run) {label}"
        elif MISSING.search(error.code):
            label = f"(not found is an answer) {label}"
        resent[label] = abide.resends(service.request(operation), response)
    return sorted(resent.items())


def retryable_exceptions(abide: Proxy, services: Iterable[Service]) -> Results:
    """A 5xx or a timeout is tried on a read, since a write may have run."""
    for service in services:
        for name, shape in service.exceptions():
            if "retryable" not in shape:
                continue
            response = service.error(name)
            request = service.request(a_write(service))
            if response.status >= 500 or FAILURE.search(name):
                request.method = "GET"
            yield f"{service.name}: {name}", abide.resends(request, response)


def tokens(abide: Proxy, services: Iterable[Service]) -> Results:
    for service, operation in writes(services):
        members = service.input_of(operation).get("members", {})
        marked = {name: m for name, m in members.items() if m.get("idempotencyToken")}
        if marked:
            request = service.request(operation, marked)
            label = f"{service.name} {operation}: {', '.join(marked)}"
            yield label, abide.resends(request, SERVER_ERROR)


def unprotected_writes(abide: Proxy, services: Iterable[Service]) -> Results:
    """Each write, of any method, without a token but with any field that looks like one."""
    for service, operation in writes(services):
        if is_repeatable(service, operation):
            continue
        members = service.input_of(operation).get("members", {})
        decoys = {n: m for n, m in members.items() if TOKEN_NAME.fullmatch(n) and not is_token(m)}
        if service.has_opaque_body(operation):
            decoys["clientToken"] = {}
        request = service.request(operation, decoys)
        yield f"{service.name} {operation}", abide.resends(request, SERVER_ERROR)


def s3_writes(abide: Proxy, s3: Service) -> Results:
    for service, operation in writes([s3]):
        if service.method_of(operation) != "POST":
            yield operation, abide.resends(service.request(operation), SERVER_ERROR)


def writes(services: Iterable[Service]) -> Iterator[tuple[Service, str]]:
    for service in services:
        for operation in service.operations:
            if not is_read(service, operation):
                yield service, operation


def is_read(service: Service, operation: str) -> bool:
    if service.method_of(operation) in ("GET", "HEAD"):
        return True
    marked = service.model["operations"][operation].get("readonly")
    named = READ_NAME.match(operation) or operation in OTHER_READS
    return bool(marked or named) and operation not in NOT_READS


def is_repeatable(service: Service, operation: str) -> bool:
    if service.name in ("s3", "s3control") and S3_REPEATABLE.match(operation):
        return True
    names = REPEATABLE.get(service.method_of(operation))
    return bool(names and names.match(operation))


def is_token(member: Json) -> bool:
    documented = TOKEN_PURPOSE.search(member.get("documentation", ""))
    return bool(member.get("idempotencyToken") or documented)


def a_write(service: Service) -> str:
    posts = (name for _, name in writes([service]) if service.method_of(name) == "POST")
    return next(posts, next(iter(service.operations)))


def report(title: str, results: Results, expected: bool) -> int:
    """Prints the count and each exception, and returns how many exceptions there are."""
    checked = list(results)
    exceptions = [label for label, resent in checked if resent != expected]
    print(f"{title}: {len(checked) - len(exceptions)} of {len(checked)}")
    for label in exceptions:
        print(f"    {label}")
    return len(exceptions)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", type=Path, help="a checkout of terraform-provider-aws")
    parser.add_argument("--abide", type=Path, default=ROOT / "target/debug/abide")
    parser.add_argument("--write", action="store_true", help="first refresh the generated part")
    arguments = parser.parse_args()
    if not arguments.abide.is_file():
        parser.error(f"{arguments.abide} is missing: run `cargo build`")
    if arguments.provider and not (arguments.provider / "internal/service").is_dir():
        parser.error(f"{arguments.provider} has no internal/service")

    by_name = aws_models.services()
    services = by_name.values()
    if arguments.write:
        refresh(services)
    with proxy.running(arguments.abide, PRESET) as abide:
        if arguments.provider:
            errors = provider_errors(abide, by_name, arguments.provider)
            report("The provider's errors that are retried", errors, True)
        report("Retryable exceptions that are retried", retryable_exceptions(abide, services), True)
        report("Writes with a token that are resent", tokens(abide, services), True)
        report("S3's PUTs and DELETEs that are resent", s3_writes(abide, by_name["s3"]), True)
        unprotected = unprotected_writes(abide, services)
        unsafe = report("Writes that a repeat could double, and are not resent", unprotected, False)
    return 1 if unsafe else 0


if __name__ == "__main__":
    sys.exit(main())
