"""Headless Chromium, driven over the DevTools protocol."""

import itertools
import json
import os
from contextlib import ExitStack
from typing import Any

from websockets.sync.client import connect

from harness import PATIENCE, Sandbox, accepts, fetch, free_port

KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "ArrowUp": 38, "ArrowDown": 40}


class Browser:
    """One tab. `errors` collects its uncaught exceptions, and `requested` every URL it asks for."""

    def __init__(self, sandbox: Sandbox, cleanup: ExitStack) -> None:
        port = free_port()
        self._process = sandbox.start(
            "chromium",
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            # Chromium's own sandbox refuses to start as root.
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            f"--user-data-dir={sandbox.dir / 'chromium'}",
            f"--remote-debugging-port={port}",
            "about:blank",
        )

        def tab() -> str | None:
            targets = json.loads(fetch(f"http://127.0.0.1:{port}/json")) if accepts(port) else []
            return next((t["webSocketDebuggerUrl"] for t in targets if t["type"] == "page"), None)

        url = self._process.runs_until(tab, "Chromium has a tab")
        self._socket = cleanup.enter_context(
            connect(url, max_size=None, open_timeout=PATIENCE, ping_interval=None)
        )
        self._ids = itertools.count()
        self.errors: list[Any] = []
        self.requested: list[str] = []
        self.call("Runtime.enable")
        self.call("Network.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method: str, **params: Any) -> Any:
        call_id = next(self._ids)
        self._socket.send(json.dumps({"id": call_id, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != call_id:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
            elif message.get("method") == "Network.requestWillBeSent":
                self.requested.append(message["params"]["request"]["url"])
        assert "error" not in message, message
        return message["result"]

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def evaluate(self, expression: str) -> Any:
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector: str) -> str:
        """What can be seen of the first match."""
        return str(self.evaluate(f"document.querySelector({selector!r})?.innerText ?? ''"))

    def count(self, selector: str) -> int:
        return int(self.evaluate(f"document.querySelectorAll({selector!r}).length"))

    def shows(self, selector: str, text: str) -> None:
        def seen() -> bool:
            assert not self.errors
            return text in self.text(selector)

        self._process.runs_until(seen, f"{selector} shows {text!r}")

    def press(self, *keys: str) -> None:
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
            text = "\r" if key == "Enter" else ""
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def click(self, selector: str) -> None:
        """With the mouse, in the middle of the first match."""
        box = self.evaluate(
            f"""{{
                const node = document.querySelector({selector!r});
                node.scrollIntoView({{block: "center"}});
                node.getBoundingClientRect().toJSON();
            }}"""
        )
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def choose(self, selector: str, value: str) -> None:
        """Picks an option of a `select`, whose menu a headless browser does not draw."""
        chosen = self.evaluate(
            f"""{{
                const node = document.querySelector({selector!r});
                node.value = {value!r};
                node.dispatchEvent(new Event("input", {{bubbles: true}}));
                node.value;
            }}"""
        )
        assert chosen == value
