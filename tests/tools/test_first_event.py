"""The anthropic and openai SDKs, when an overload comes as the first event of a 200."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import anthropic
import openai
import pytest

from harness import PATIENCE, Abide, Sandbox
from standins.faults import Fault, Faults
from standins.server import Response, Server


def data(value: Any) -> str:
    return f"data: {json.dumps(value)}\n\n"


def typed(value: dict[str, Any]) -> str:
    return f"event: {value['type']}\n{data(value)}"


def stream(*events: str) -> Response:
    chunks = (event.encode() for event in events)
    return Response(200, chunks, {"Content-Type": "text/event-stream; charset=utf-8"})


def ask_anthropic(url: str) -> str:
    with anthropic.Anthropic(base_url=url, api_key="test", max_retries=0, timeout=PATIENCE) as sdk:
        events = sdk.messages.create(
            model="test", max_tokens=9, messages=[{"role": "user", "content": "Hi"}], stream=True
        )
        deltas = (event.delta for event in events if event.type == "content_block_delta")
        return "".join(delta.text for delta in deltas if delta.type == "text_delta")


def ask_openai(url: str) -> str:
    with openai.OpenAI(base_url=f"{url}/v1", api_key="t", max_retries=0, timeout=PATIENCE) as sdk:
        chunks = sdk.chat.completions.create(
            model="test", messages=[{"role": "user", "content": "Hi"}], stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@dataclass
class Vendor:
    preset: str
    ask: Callable[[str], str]
    error: type[Exception]
    overload: str
    answer: str


ANTHROPIC = Vendor(
    preset="anthropic",
    ask=ask_anthropic,
    error=anthropic.APIError,
    overload=typed(
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    ),
    answer=typed(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
    ),
)
OPENAI = Vendor(
    preset="openai",
    ask=ask_openai,
    error=openai.APIError,
    overload=data(
        {
            "error": {
                "message": "Our servers are currently overloaded. Please try again later.",
                "type": "service_unavailable_error",
                "code": "server_is_overloaded",
            }
        }
    ),
    answer=data({"choices": [{"index": 0, "delta": {"content": "Hi"}}]}),
)

pytestmark = pytest.mark.parametrize("vendor", [ANTHROPIC, OPENAI], ids=lambda v: v.preset)


def failing_once(vendor: Vendor, cleanup: ExitStack, *events: str) -> str:
    """The URL of an API whose first stream is `events`."""
    api = Faults(lambda _: stream(vendor.answer), Fault(lambda _: True, stream(*events)))
    return cleanup.enter_context(Server(api)).url


def through_abide(sandbox: Sandbox, vendor: Vendor, url: str) -> str:
    # However slow the machine, the first event is waited for.
    keys = f"listen: 0, presets: {vendor.preset}, retry: {{inspect: {{wait: 1m}}}}"
    return Abide(sandbox, f"upstreams: {{api: {{url: '{url}', {keys}}}}}").url


def test_an_overload_fails_without_abide(vendor: Vendor, cleanup: ExitStack) -> None:
    url = failing_once(vendor, cleanup, ": waiting\n\n", vendor.overload)

    with pytest.raises(vendor.error, match="verloaded"):
        vendor.ask(url)
    assert vendor.ask(url) == "Hi"


def test_an_overload_is_retried(vendor: Vendor, sandbox: Sandbox, cleanup: ExitStack) -> None:
    url = failing_once(vendor, cleanup, ": waiting\n\n", vendor.overload)

    assert vendor.ask(through_abide(sandbox, vendor, url)) == "Hi"


def test_an_overload_after_some_text_reaches_the_sdk(
    vendor: Vendor, sandbox: Sandbox, cleanup: ExitStack
) -> None:
    url = failing_once(vendor, cleanup, vendor.answer, vendor.overload)

    with pytest.raises(vendor.error, match="verloaded"):
        vendor.ask(through_abide(sandbox, vendor, url))
