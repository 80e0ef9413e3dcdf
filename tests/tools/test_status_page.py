"""The status page, in Chromium, in front of a real abide."""

import http.client
import os
from contextlib import ExitStack, closing

from browser import Browser
from harness import PATIENCE, Abide, Process, Sandbox, fetch, free_port, is_healthy
from standins.server import Response, Server

TOKEN = "correct-horse-battery-staple"


def send(abide: Abide, method: str, target: str) -> "closing[http.client.HTTPConnection]":
    """Starts a request, and does not wait for its answer."""
    connection = http.client.HTTPConnection(abide.address, timeout=PATIENCE)
    connection.request(method, target, b"body-secret", {"Authorization": "header-secret"})
    return closing(connection)


def test_it_tells_the_story_and_keeps_the_readers_place(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    statuses = iter([503])
    upstream = Server(lambda r: Response(200 if r.path == "/health" else next(statuses, 200)))
    cleanup.callback(upstream.stop)
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          api:
            url: {upstream.url}
            listen: 127.0.0.1:0
            deadline: 1h
            readiness: {{probes: [{{path: /health}}], interval: 200ms}}
            routes: [{{request: {{method: POST}}, max_attempts: 1, gate: false}}]
        """,
    )
    browser.open(f"http://{abide.admin}/")
    browser.shows("h1", "api is not ready")
    browser.shows("#upstreams", "refused")

    held = cleanup.enter_context(send(abide, "PUT", "/held"))
    browser.shows("h1", "1 request is waiting for api")
    browser.shows("#waiting", "PUT /held")
    assert "Held" not in browser.text("#waiting")
    browser.press(*["Tab"] * 6, "Enter")
    browser.shows("#waiting .story", "Held")
    browser.evaluate("void (window.chosen = document.activeElement)")
    in_place = "document.activeElement === chosen && chosen.parentElement.open"

    upstream.start()
    assert held.getresponse().status == 200
    browser.shows("#waiting summary", "recovered")
    browser.shows("#waiting .story", "503")
    browser.shows("#retries", "unavailable")
    browser.shows("h1", "api is ready")
    assert browser.count(".probes .fail") >= 1
    assert browser.count(".probes .pass") >= 3
    assert browser.evaluate(in_place)

    # More than the journal keeps, so abide forgets the row that is being read.
    upstream.app = lambda r: Response(200 if r.path == "/health" else 503)
    for n in range(60):
        with send(abide, "POST", f"/flood/{n}") as connection:
            assert connection.getresponse().status == 503
    browser.shows("#recent summary", "/flood/59")
    assert browser.count("#recent > li") == 50
    assert browser.evaluate(in_place)

    browser.press("Enter", "Tab", "Enter")
    browser.evaluate("void (window.chosen = document.activeElement)")
    with send(abide, "POST", "/newer") as connection:
        connection.getresponse()
    browser.shows("#recent summary", "/newer")
    assert browser.count("#waiting > li") == 0
    assert browser.evaluate(in_place)

    abide.process.kill()
    browser.shows("h1", "abide is unreachable")
    assert browser.evaluate(in_place)
    assert all(url.startswith((f"http://{abide.admin}/", "data:")) for url in browser.requested)


def test_hostile_text_stays_text_and_secrets_stay_out(sandbox: Sandbox, browser: Browser) -> None:
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          api:
            url: http://127.0.0.1:{free_port()}
            listen: 127.0.0.1:0
            deadline: 1h
            routes: [{{request: {{method: POST}}, outlive_client: true}}]
        """,
    )
    markup = "</script><img src=x onerror=\"document.title='run'\">"
    path = '/&lt;img&gt;/"onclick"/x\'' + "/yyyy" * 30
    reason = f"{markup}\N{RIGHT-TO-LEFT OVERRIDE}"
    abide.command("pause", "api", "--admin", abide.admin, "--reason", reason).succeeds()
    browser.call(
        "Emulation.setDeviceMetricsOverride",
        width=360,
        height=640,
        deviceScaleFactor=1,
        mobile=False,
    )
    with send(abide, "POST", f"{path}?key=query-secret"):
        browser.open(f"http://{abide.admin}/")
        browser.shows("#upstreams", f"{markup}\N{REPLACEMENT CHARACTER}")
        browser.shows("#waiting", markup)
        browser.shows("#waiting", path)
        browser.shows("#saved", path)

    assert browser.count("img, [onerror], [onclick]") == 0
    assert "-secret" not in browser.evaluate("document.documentElement.outerHTML")
    assert b"-secret" not in fetch(f"http://{abide.admin}/activity")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_asks_for_the_token_and_outlasts_a_restart(sandbox: Sandbox, browser: Browser) -> None:
    admin = f"127.0.0.1:{free_port()}"
    sandbox.write(
        "abide.yaml",
        f"""
        upstreams:
          api: {{url: 'http://127.0.0.1:{free_port()}', listen: '127.0.0.1:0'}}
        admin: {{listen: '{admin}', token: {TOKEN}}}
        """,
    )

    def serve() -> Process:
        process = sandbox.start(os.environ["ABIDE_BIN"], "serve")
        process.runs_until(lambda: is_healthy(f"http://{admin}/healthz"), "abide is up")
        return process

    abide = serve()
    browser.open(f"http://{admin}/")
    browser.shows("h1", "needs the admin token")
    browser.type("wrong")
    browser.press("Enter")
    browser.shows("#verdict", "That token was refused")
    assert browser.evaluate("sessionStorage.length") == 0
    browser.type(TOKEN)
    browser.press("Enter")
    browser.shows("h1", "api is ready")

    browser.open(f"http://{admin}/?again")
    browser.shows("h1", "api is ready")
    assert browser.evaluate("Object.values(sessionStorage)") == [TOKEN]
    assert browser.evaluate("localStorage.length + document.cookie.length") == 0
    assert not any(TOKEN in url for url in browser.requested)

    browser.press("Tab", "Tab", "Enter")
    browser.shows("#freeze", "Frozen at")
    browser.press("Enter")
    browser.shows("#freeze", "Freeze page")

    abide.kill()
    browser.shows("h1", "abide is unreachable")
    serve()
    browser.shows("h1", "api is ready")
    assert browser.count(".stale") == 0
