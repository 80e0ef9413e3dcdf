"""AWS's eventual consistency, in front of moto, which has none."""

import re
import time
from collections import defaultdict
from urllib.parse import unquote_plus

from standins.server import App, Request, Response, json_response

ROOT_KEY = "AKIAROOTROOTROOTROOT"
CREATED = {
    "CreateRole": "<RoleName>(.+?)<",
    "CreateAccessKey": "<AccessKeyId>(.+?)<",
    "CreateVpc": "<vpcId>(.+?)<",
}


def xml_error(
    status: int, code: str, message: str, wrap: str = "<ErrorResponse>{}</ErrorResponse>"
) -> Response:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(status, wrap.format(error).encode(), {"Content-Type": "text/xml"})


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


class Lag:
    """Hides a role, an access key, a VPC or a bucket until it is `seconds` old."""

    def __init__(self, app: App, seconds: float) -> None:
        self._app = app
        self.seconds = seconds
        self._visible_at = {ROOT_KEY: 0.0}
        # When each name was refused.
        self.refusals: dict[str, list[float]] = defaultdict(list)

    def __call__(self, request: Request) -> Response:
        body = unquote_plus(request.body.decode(errors="replace"))
        action = find(r"\bAction=(\w+)", body)
        creates_bucket = (
            request.method == "PUT" and request.target.count("/") == 1 and not request.query
        )
        for name, error in self._needs(request, action, body, creates_bucket):
            if name and time.monotonic() < self._visible_at.get(name, float("inf")):
                self.refusals[name].append(time.monotonic())
                return error
        response = self._app(request)
        assert isinstance(response.body, bytes)
        if creates_bucket or action in CREATED:
            name = request.path[1:] or find(CREATED[action], response.body.decode())
            self._visible_at[name] = time.monotonic() + self.seconds
        return response

    def _needs(
        self, request: Request, action: str, body: str, creates_bucket: bool
    ) -> list[tuple[str, Response]]:
        """The things that a call depends on, each with the error that AWS gives without it."""
        key = find(r"Credential=(\w+)", request.headers["Authorization"])
        needs = [
            (
                key,
                xml_error(
                    403,
                    "InvalidClientTokenId",
                    "The security token included in the request is invalid.",
                ),
            )
        ]
        role = find(r"(?:RoleName=|:role/)([\w-]+)", body)
        if action in ("GetRole", "PutRolePolicy"):
            needs.append(
                (
                    role,
                    xml_error(404, "NoSuchEntity", f"The role with name {role} cannot be found."),
                )
            )
        elif action == "AssumeRole":
            message = (
                "User: arn:aws:iam::123456789012:user/ci is not authorized to perform: "
                f"sts:AssumeRole on resource: arn:aws:iam::123456789012:role/{role}"
            )
            needs.append((role, xml_error(403, "AccessDenied", message)))
        elif request.path.rstrip("/").endswith("/functions"):
            message = "The role defined for the function cannot be assumed by Lambda."
            kind = {"X-Amzn-ErrorType": "InvalidParameterValueException"}
            needs.append((role, json_response(400, {"Type": "User", "message": message}, kind)))
        elif action in ("DescribeVpcs", "CreateTags"):
            vpc = find(r"(vpc-\w+)", body)
            message = f"The vpc ID '{vpc}' does not exist"
            wrap = "<Response><Errors>{}</Errors></Response>"
            needs.append((vpc, xml_error(400, "InvalidVpcID.NotFound", message, wrap)))
        elif request.method == "PUT" and not creates_bucket:
            error = xml_error(404, "NoSuchBucket", "The specified bucket does not exist", "{}")
            needs.append((request.path.split("/")[1], error))
        return needs
