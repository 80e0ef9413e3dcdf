"""What the largest preset costs, with requests and errors in the shapes that AWS uses."""

from collections.abc import Iterator
from dataclasses import dataclass

import python_load
import speed
from contenders import Setup
from footprint import times_to_start
from rig import Rig
from table import AtMost, Row

PRESET = {"presets": ["aws"]}


@dataclass(frozen=True)
class Call:
    headers: str
    body: str
    status: int
    media_type: str
    answer: str

    def cpu(self, rig: Rig, label: str, target: AtMost | None = None) -> Row:
        location = f"""location = / {{
            default_type {self.media_type}; return {self.status} '{self.answer}';
        }}"""
        request = (
            "POST / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Boto3/1.40.0\r\n"
            "X-Amz-Date: 20260101T000000Z\r\nAuthorization: AWS4-HMAC-SHA256 Credential=TEST\r\n"
            f"{self.headers}\r\nContent-Length: {len(self.body)}\r\n\r\n{self.body}"
        )
        exchange = python_load.Exchange(request.encode(), self.status, self.answer.encode())
        with rig.tls_backend(location):
            slices = python_load.race(rig, rig.builds, Setup("tls", keys=PRESET), exchange)
        return speed.cpu(f"`aws`, {label}", slices, target)


JSON = "application/x-amz-json-1.0"
PUT_ITEM = f"Content-Type: {JSON}\r\nX-Amz-Target: DynamoDB_20120810.PutItem"
ITEM = '{"TableName":"orders","Item":{"id":{"S":"17"},"state":{"S":"paid"}}}'
HEALTHY = Call(PUT_ITEM, ITEM, 200, JSON, '{"ConsumedCapacity":{"CapacityUnits":1}}')
JSON_ERROR = Call(
    PUT_ITEM,
    ITEM,
    400,
    JSON,
    '{"__type":"com.amazon.coral.validate#ValidationException","message":'
    '"One or more parameter values were invalid: Missing the key customer in the item"}',
)
XML_ERROR = Call(
    "Content-Type: application/x-www-form-urlencoded",
    "Action=RunInstances&Version=2016-11-15&ImageId=ami-1&InstanceType=huge&MinCount=1&MaxCount=1",
    400,
    "text/xml",
    '<?xml version="1.0" encoding="UTF-8"?><Response><Errors><Error>'
    "<Code>InvalidParameterValue</Code><Message>Invalid value huge for InstanceType.</Message>"
    "</Error></Errors><RequestID>7a62c49f-347e-4fc4-9331-6e8eEXAMPLE</RequestID></Response>",
)


def requests(rig: Rig) -> Iterator[Row]:
    healthy = HEALTHY.cpu(rig, "a healthy call")
    yield healthy
    yield from healthy.against_other_builds(1.02)
    yield JSON_ERROR.cpu(rig, "an unmatched error in JSON", AtMost(200))
    yield XML_ERROR.cpu(rig, "an unmatched error in XML", AtMost(200))


def start(rig: Rig) -> Iterator[Row]:
    times = times_to_start(rig, rig.builds, Setup(keys=PRESET))
    yield Row("`aws`: start to first response", "ms", times, AtMost(50))
