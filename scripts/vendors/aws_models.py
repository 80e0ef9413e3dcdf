"""Builds requests and errors as AWS would send them, from botocore's service models."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from xml.sax.saxutils import escape

from botocore.loaders import Loader

from proxy import Request, Response

Json = dict[str, Any]


@dataclass
class Service:
    name: str
    model: Json

    @property
    def protocol(self) -> str:
        """The wire protocol. JSON is preferred to CBOR where a service speaks both."""
        metadata = self.model["metadata"]
        protocols = metadata.get("protocols", [metadata["protocol"]])
        return next((p for p in protocols if "cbor" not in p), "cbor")

    @property
    def operations(self) -> dict[str, Json]:
        return dict(self.model["operations"])

    def exceptions(self) -> Iterator[tuple[str, Json]]:
        for name, shape in self.model["shapes"].items():
            if shape.get("exception"):
                yield name, shape

    def method_of(self, operation: str) -> str:
        return str(self.model["operations"][operation]["http"]["method"])

    def input_of(self, operation: str) -> Json:
        reference = self.model["operations"][operation].get("input")
        return dict(self.model["shapes"][reference["shape"]]) if reference else {}

    def has_opaque_body(self, operation: str) -> bool:
        """Whether the request's body is the caller's own data."""
        shape = self.input_of(operation)
        if "payload" not in shape:
            return False
        payload = self.model["shapes"][shape["members"][shape["payload"]]["shape"]]
        return bool(payload["type"] != "structure" or payload.get("document"))

    def request(self, operation: str, members: dict[str, Json] | None = None) -> Request:
        """A call in which each of `members` has a value."""
        metadata, http = self.model["metadata"], self.model["operations"][operation]["http"]
        target = re.sub(r"\{[^}]+\}", "123", http["requestUri"])
        host = f"{metadata['endpointPrefix']}.us-east-1.amazonaws.com"
        request = Request(http["method"], host, target)
        scope = f"20270101/us-east-1/{metadata.get('signingName', metadata['endpointPrefix'])}"
        request.headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential=A/{scope}/aws4_request"
        fields = {}
        for name, member in (members or {}).items():
            key = member.get("locationName", name)
            if member.get("location") == "header":
                request.headers[key] = "example"
            elif member.get("location") == "querystring":
                request.target += f"{'&' if '?' in request.target else '?'}{key}=example"
            elif "location" not in member:
                fields[name if self.protocol == "ec2" else key] = "example"

        if self.protocol in ("query", "ec2"):
            request.headers["Content-Type"] = "application/x-www-form-urlencoded"
            request.body = urlencode({"Action": operation, **fields}).encode()
        elif self.protocol == "cbor":
            request.target = f"/service/{metadata['targetPrefix']}/operation/{operation}"
            request.body = cbor(fields)
        elif self.protocol == "json":
            request.headers["Content-Type"] = "application/x-amz-json-1.1"
            request.headers["X-Amz-Target"] = f"{metadata['targetPrefix']}.{operation}"
            request.body = json.dumps(fields).encode()
        elif self.protocol == "rest-json":
            request.headers["Content-Type"] = "application/json"
            request.body = json.dumps(fields).encode()
        else:
            elements = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
            request.body = f"<Request>{elements}</Request>".encode()
        return request

    def error(self, name: str, message: str = "Example.") -> Response:
        """The error that the model calls `name`, or else one with that code."""
        shapes = self.model["shapes"]
        spellings = (name, name.removesuffix("Exception"), name.removesuffix("Fault"))
        exceptions = (shapes[s] for s in spellings if shapes.get(s, {}).get("exception"))
        shape: Json = next(exceptions, {})
        code = shape.get("error", {}).get("code", name)
        status = shape.get("error", {}).get("httpStatusCode", 500 if shape.get("fault") else 400)
        fields = {"__type": code, "message": message}
        if self.protocol == "json":
            return Response(status, body=json.dumps(fields).encode())
        if self.protocol == "cbor":
            return Response(status, body=cbor(fields))
        if self.protocol == "rest-json":
            body = json.dumps({"message": message})
            return Response(status, {"X-Amzn-ErrorType": code}, body.encode())
        body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        return Response(status, body=body.encode())


def services() -> dict[str, Service]:
    loader = Loader()
    names = loader.list_available_services("service-2")
    return {name: Service(name, loader.load_service_model(name, "service-2")) for name in names}


def cbor(fields: dict[str, str]) -> bytes:
    """A small map of short texts."""
    encoded = bytes([0xA0 + len(fields)])
    for text in (text.encode() for pair in fields.items() for text in pair):
        encoded += bytes([0x60 + len(text)] if len(text) < 24 else [0x78, len(text)]) + text
    return encoded
