"""The status page, in Chromium: each state of abide is shown as what it is."""

import http.client
import os
import re
import shlex
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing

from browser import Browser
from harness import PATIENCE, Abide, Sandbox, fetch, free_port, wait_until
from standins.server import App, Request, Response, Server, json_response


def serve(cleanup: ExitStack, app: App) -> Server:
    return cleanup.enter_context(Server(app))


def config(upstream: Server, keys: str = "") -> str:
    return f"upstreams:\n  api: {{url: '{upstream.url}', listen: '127.0.0.1:0', {keys}}}\n"


def begin(address: str, method: str, target: str) -> "closing[http.client.HTTPConnection]":
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=PATIENCE)
    connection.request(method, target, b"{}", {"Authorization": "Bearer header-secret"})
    return closing(connection)


def call(address: str, method: str, target: str) -> http.client.HTTPResponse:
    with begin(address, method, target) as connection:
        response = connection.getresponse()
        response.read()
        return response


def test_an_unmatched_error_has_its_words_and_a_rule_that_works(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    words = "Job 17 isn't <img src=x onerror=alert(1)> ready for header-secret yet"
    statuses = iter([409, 409])
    upstream = serve(cleanup, lambda _: json_response(next(statuses, 200), {"message": words}))
    abide = Abide(sandbox, config(upstream))
    assert call(abide.address, "GET", "/jobs/17").status == 409

    browser.open(f"http://{abide.admin}/")
    browser.shows("#errors", words.replace("header-secret", "[redacted]"))
    browser.shows("#verdict", "1 kind of error matched no rule")
    browser.click("#errors summary")
    browser.shows("#errors", "--rule ")
    assert browser.count("img") == 0
    assert "-secret" not in browser.evaluate("document.documentElement.outerHTML")

    browser.call(
        "Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"]
    )
    browser.click("#errors button")
    rule = wait_until(lambda: browser.evaluate("navigator.clipboard.readText()"), "it is copied")
    rules = f"retry: {{rules: [{shlex.split(rule)[1]}]}}"
    taught = Abide(sandbox, config(upstream, rules))
    assert call(taught.address, "GET", "/jobs/18").status == 200


def test_the_demo_shows_the_upstreams_words_and_the_pattern(
    sandbox: Sandbox, browser: Browser
) -> None:
    demo = sandbox.start(os.environ["ABIDE_BIN"], "demo", "--keep")
    page = r"[Ss]tatus page\D+(http://[\d.:]+)"
    browser.open(demo.runs_until(lambda: re.search(page, demo.stdout), "it names its page")[1])
    browser.shows("#filter", "Text")
    browser.click("#text")
    browser.type("clusters/create")
    browser.shows("#recent summary", "POST /api/2.0/clusters/create")
    browser.click("#recent summary")
    browser.shows("#recent q", "Current organization 42 does not have any associated worker")
    browser.shows("#recent .story code", "does not have any associated worker environments")


def test_each_end_has_its_outcome_its_advice_and_one_count_of_attempts(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    statuses = iter([503, 503, 404])
    upstream = Server(lambda _: Response(next(statuses, 503)))
    cleanup.callback(upstream.stop)
    abide = Abide(sandbox, config(upstream, "deadline: 1h"))
    browser.open(f"http://{abide.admin}/")
    # A connection that is refused is no attempt.
    with begin(abide.address, "GET", "/gone") as connection:
        browser.shows("#waiting .badge", "held")
        upstream.start()
        assert connection.getresponse().getheader("Abide-Attempts") == "3"
    browser.shows("#recent .badge", "failed")
    browser.shows("#recent summary", "404 · 3 attempts")
    browser.click("#recent summary")
    browser.shows("#recent .story", "Ended")
    assert re.findall(r"Attempt (\d)", browser.text("#recent .story")) == ["1", "2", "3"]
    assert b'outcome="failed",upstream="api"} 1' in fetch(f"http://{abide.admin}/metrics")

    assert call(abide.address, "POST", "/jobs").getheader("Abide-Gave-Up") == "not_idempotent"
    browser.shows("#recent .badge", "gave up")
    browser.click("#recent summary")
    browser.shows("#recent .story", "safe_to_resend: true")
    browser.shows("#verdict", "2 requests gave up or failed")


def test_a_wait_is_shown_as_what_it_is_now(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    release = threading.Event()
    upstream = Server(lambda _: Response(200 if release.wait(PATIENCE) else 500))
    cleanup.callback(upstream.stop)
    cleanup.callback(release.set)
    abide = Abide(sandbox, config(upstream, "deadline: 1h, max_concurrent: 1"))
    browser.open(f"http://{abide.admin}/")
    cleanup.enter_context(begin(abide.address, "GET", "/slow"))
    browser.shows("#waiting summary", "refused")
    abide.command("pause", "api", "--admin", abide.admin, "--reason", "moving house").succeeds()
    browser.shows("#waiting summary", "moving house")

    upstream.start()
    abide.command("resume", "api", "--admin", abide.admin).succeeds()
    browser.shows("#waiting .badge", "sending")
    cleanup.enter_context(begin(abide.address, "GET", "/behind"))
    browser.shows("#waiting > li:nth-child(2) .badge", "queued")
    browser.shows("#waiting > li:nth-child(2)", "max_concurrent")
    browser.shows("h1", "2 requests are waiting")
    release.set()
    browser.shows("h1", "api is ready")


def test_a_resumed_download_is_listed(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    half = b"x" * 100_000

    def broken() -> Iterator[bytes]:
        yield half
        raise ConnectionError

    bodies: Iterator[bytes | Iterator[bytes]] = iter([broken(), half + half])
    upstream = serve(cleanup, lambda _: Response(200, next(bodies), {"ETag": '"1"'}))
    abide = Abide(sandbox, config(upstream, "resume: true"))
    assert fetch(f"{abide.url}/file") == half + half
    browser.open(f"http://{abide.admin}/")
    browser.shows("#recent .badge", "resumed")
    browser.click("#recent summary")
    browser.shows("#recent .story", "from byte")


def test_the_headline_tells_of_a_failed_reload_and_of_a_needed_restart(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    abide = Abide(sandbox, config(serve(cleanup, lambda _: Response(200))))
    good = (sandbox.dir / "abide.yaml").read_text()
    browser.open(f"http://{abide.admin}/")
    browser.shows("h1", "api is ready")
    sandbox.write("abide.yaml", good + "dedline: 1s\n")
    browser.shows("h1", "The reload failed")
    browser.shows("#verdict", "dedline")
    assert browser.count("h1 .ready") == 0
    sandbox.write("abide.yaml", good.replace("data_dir: data", "data_dir: other"))
    browser.shows("#verdict", "needs a restart")
    browser.shows("#verdict", "data_dir")
    sandbox.write("abide.yaml", good)
    browser.shows("h1", "api is ready")


def test_intercepted_hosts_are_named_and_a_failure_can_be_found_in_busy_traffic(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    seen: set[str] = set()

    def app(request: Request) -> Response:
        is_first = request.path not in seen
        seen.add(request.path)
        if request.path == "/rare":
            return Response(503, b"The ledger is frozen")
        return Response(503 if is_first else 200)

    upstream = serve(cleanup, app)
    port = upstream.url.rpartition(":")[2]
    abide = Abide(
        sandbox,
        f"""
        forward_proxy: {{listen: '127.0.0.1:0'}}
        upstreams:
          cloud:
            intercept: ['*.localhost:{port}']
            deadline: 1h
            retry: {{max_attempts: 2, backoff: {{initial: 1ms}}, budget: none}}
        """,
    )
    proxy = abide.forward_proxy
    assert call(proxy, "GET", f"http://a.localhost:{port}/rare").status == 503
    for n in range(600):
        assert call(proxy, "GET", f"http://{'ab'[n % 2]}.localhost:{port}/busy/{n}").status == 200

    browser.open(f"http://{abide.admin}/")
    browser.shows("#recent summary", "/busy/599")
    browser.shows("#recent summary", "b.localhost")
    browser.choose("#host", f"a.localhost:{port}")
    browser.shows("#recent summary", "/busy/598")
    assert "b.localhost" not in browser.text("#recent")
    browser.choose("#outcome", "gave_up")
    browser.shows("#recent summary", "/rare")
    assert browser.count("#recent > li") == 1
    browser.choose("#outcome", "")
    browser.shows("#recent summary", "/busy/598")
    browser.click("#text")
    browser.type("LEDGER frozen")
    browser.shows("#recent summary", "/rare")
    browser.shows("#errors", "The ledger is frozen")
    browser.choose("#host", f"b.localhost:{port}")
    wait_until(lambda: browser.count("#recent > li, #errors > li") == 0, "nothing matches")

    upstream.stop()
    with begin(proxy, "GET", f"http://a.localhost:{port}/"):
        browser.shows("#verdict", f"a.localhost:{port} is down")
        with begin(proxy, "GET", f"http://b.localhost:{port}/"):
            browser.shows("h1", "Every intercepted host is down")
    assert browser.count("h1 .ready") == 0


def test_undelivered_writes_are_counted_explained_and_can_be_resent(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    upstream = Server(lambda _: Response(200))
    cleanup.callback(upstream.stop)
    admin, listen = (f"127.0.0.1:{free_port()}" for _ in range(2))
    (sandbox.dir / "it's here").mkdir()
    sandbox.write(
        "it's here/my.yaml",
        f"""
        admin: {{listen: '{admin}'}}
        data_dir: data
        shutdown: {{grace: 0s}}
        upstreams:
          api:
            url: {upstream.url}
            listen: {listen}
            deadline: 1h
            routes: [{{request: {{method: PUT}}, outlive_client: true}}]
        """,
    )
    command = [os.environ["ABIDE_BIN"], "serve", "-c", "it's here/my.yaml"]
    first = sandbox.start(*command)
    first.runs_until(lambda: "admin listening" in first.stderr, "abide is up")
    browser.open(f"http://{admin}/")
    for n in range(60):
        with begin(listen, "PUT", f"/state/{n}"):
            pass
    browser.shows("h1", "60 requests are waiting")
    folder = sandbox.dir / "it's here/data/undelivered"
    wait_until(lambda: len(list(folder.glob("*.write"))) == 60, "all are saved")
    first.terminate()
    first.wait()
    oldest, *_, newest = sorted(folder.glob("*.write"))
    oldest.write_bytes(oldest.read_bytes()[:-5])

    sandbox.start(*command)
    browser.shows("h1", "59 saved writes were not delivered")
    browser.shows("#verdict", "1 saved write is damaged")
    browser.shows("#saved .badge", "damaged")
    row = f"#saved [data-key='{newest.stem}']"
    browser.shows(row, "shutdown")
    browser.shows(row, "authorization")

    upstream.start()
    line = browser.text(f"{row} pre")
    path = f"{os.path.dirname(os.environ['ABIDE_BIN'])}:{os.environ['PATH']}"
    assert (
        "delivered" in sandbox.start("sh", "-c", f"cd / && {line}", env={"PATH": path}).succeeds()
    )
    browser.shows("h1", "58 saved writes were not delivered")
