"""The status page, in Chromium, as it is used in an incident: under traffic, and by keyboard."""

import itertools
import os
import shlex
import threading
from contextlib import ExitStack

from browser import Browser
from harness import Abide, Sandbox, free_port, wait_until
from standins.server import Request, Response, json_response
from test_status_page_truth import begin, call, config, serve

FOCUSED_LIST = "document.activeElement.closest('ul')?.id"


def top_of(browser: Browser, node: str) -> float:
    return float(browser.evaluate(f"{node}.getBoundingClientRect().top"))


def test_under_busy_traffic_an_open_row_stays_put_and_tab_moves_on(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    seen: set[str] = set()

    def app(request: Request) -> Response:
        is_first = request.path not in seen
        seen.add(request.path)
        return Response(503 if is_first else 200)

    keys = "deadline: 1h, retry: {backoff: {initial: 400ms}, budget: none}"
    abide = Abide(sandbox, config(serve(cleanup, app), keys))
    address, numbers, done = abide.address, itertools.count(), threading.Event()

    def keep_calling() -> None:
        while not done.is_set():
            call(address, "GET", f"/busy/{next(numbers)}")

    for _ in range(12):
        caller = threading.Thread(target=keep_calling)
        caller.start()
        cleanup.callback(caller.join)
    cleanup.callback(done.set)

    def await_a_whole_new_list() -> None:
        newest = "Math.max(...[...shown.values()].map(({id}) => id))"
        enough = browser.evaluate(newest) + 60
        wait_until(lambda: browser.evaluate(newest) > enough, "60 more requests are shown")

    browser.open(f"http://{abide.admin}/")
    browser.shows("#recent", "/busy/")
    browser.shows("#waiting", "/busy/")
    browser.click("#text")
    for name in ["waiting", "recent"]:
        browser.press("Tab", "ArrowDown", "ArrowDown", "Enter")
        assert browser.evaluate(FOCUSED_LIST) == name
        browser.evaluate("void (window.chosen = document.activeElement)")
        before = top_of(browser, "chosen")
        await_a_whole_new_list()
        assert browser.evaluate("document.activeElement === chosen && chosen.parentElement.open")
        assert abs(top_of(browser, "chosen") - before) <= 2
        browser.press("Enter")
    assert not browser.errors


def test_among_many_upstreams_those_in_trouble_come_first_and_can_be_found(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    up, down = serve(cleanup, lambda _: Response(200)).url, f"http://127.0.0.1:{free_port()}"
    urls = {f"u{n}": down if n in (17, 28) else up for n in range(29)}
    upstreams = "".join(f"  {name}: {{url: '{url}', listen: 0}}\n" for name, url in urls.items())
    abide = Abide(
        sandbox,
        "defaults: {readiness: {probes: {tcp: true}, passes: 1}}\n"
        f"upstreams:\n{upstreams}"
        f"  etcd: {{url: ['{up}', '{down}'], listen: 0, readiness: {{quorum: all}}}}\n",
    )
    browser.open(f"http://{abide.admin}/")
    browser.shows("h1", "u17, u28 and etcd are not ready")
    browser.shows("#upstreams h3", "u17")
    browser.shows(".fold", "27 other upstreams")
    browser.shows("[data-key=etcd] .endpoint.down", down)
    browser.shows("[data-key=etcd] .endpoint.down .badge", "waiting")

    browser.click(".fold summary")
    browser.shows(".fold", "u26")
    browser.evaluate("scrollTo(0, 900)")
    assert top_of(browser, "byId('filter')") == 0
    browser.click("#text")
    browser.type("u26")
    browser.shows("#upstreams h3", "u26")
    browser.call("Page.reload")
    browser.shows("#upstreams h3", "u26")
    assert browser.evaluate("field('text').value") == "u26"


def test_the_filter_finds_what_is_shown(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    first, second = (
        serve(cleanup, lambda _: Response(500, b"Broken")).url.rpartition(":")[2] for _ in range(2)
    )
    abide = Abide(
        sandbox,
        f"""
        forward_proxy: {{listen: '127.0.0.1:0'}}
        upstreams:
          api: {{url: 'http://127.0.0.1:{free_port()}', listen: 0, deadline: 1h}}
          cloud: {{intercept: ['a.localhost:{first}', 'a.localhost:{second}']}}
        """,
    )
    call(abide.forward_proxy, "GET", f"http://a.localhost:{first}/first")
    call(abide.forward_proxy, "GET", f"http://a.localhost:{second}/second")
    browser.open(f"http://{abide.admin}/")
    browser.shows("#errors", "/first")
    browser.choose("#host", f"a.localhost:{second}")
    browser.choose("#outcome", "failed")
    wait_until(lambda: "/first" not in browser.text("#board"), "the other port is left out")
    browser.shows("#board", "/second")

    browser.open(f"http://{abide.admin}/#")
    cleanup.enter_context(begin(abide.address, "GET", "/held"))
    browser.shows("#waiting", "refused")
    abide.command("pause", "api", "--admin", abide.admin, "--reason", "moving house").succeeds()
    browser.click("#text")
    browser.type("moving house")
    wait_until(lambda: browser.count("#errors > li") == 0, "the filter applies")
    browser.shows("#waiting", "/held")


def test_a_copied_rule_loads_as_a_flag_and_in_a_file_and_its_row_then_says_so(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    seen: set[str] = set()

    def app(request: Request) -> Response:
        is_first = request.path not in seen
        seen.add(request.path)
        what = "ledger isn't open" if "ledger" in request.path else "shard is moving"
        return json_response(409 if is_first else 200, {"message": f"The {what}"})

    upstream = serve(cleanup, app)
    abide = Abide(sandbox, f"upstreams:\n  api:\n    url: {upstream.url}\n    listen: 0\n")
    for path in ["/ledger/1", "/shard/1"]:
        call(abide.address, "GET", path)
    browser.open(f"http://{abide.admin}/")
    browser.shows("#verdict", "2 kinds of error matched no rule")
    browser.call(
        "Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"]
    )

    def copy(row: int, form: int) -> str:
        button = f"#errors > li:nth-child({row}) .copyable:nth-of-type({form}) button"
        browser.click(button)
        browser.shows(button, "Copied")
        return str(browser.evaluate("navigator.clipboard.readText()"))

    items = ""
    for row in [1, 2]:
        browser.click(f"#errors > li:nth-child({row}) summary")
        flag = shlex.split(copy(row, 1))
        sandbox.start(os.environ["ABIDE_BIN"], "check", *flag).succeeds()
        items += f"        {copy(row, 2)}\n"
    file = (sandbox.dir / "abide.yaml").read_text()
    retry = f"    retry:\n      transient_errors: [other]\n      rules:\n{items}"
    sandbox.write("abide.yaml", file + retry)
    wait_until(lambda: "no rule" not in browser.text("#errors"), "the page knows of the rules")
    assert "no rule" not in browser.text("#verdict")
    assert browser.count("#errors > li") == 2
    assert [call(abide.address, "GET", path).status for path in ["/ledger/2", "/shard/2"]] == [
        200
    ] * 2


def test_pacing_and_an_endpoint_that_is_set_aside_are_shown(
    sandbox: Sandbox, cleanup: ExitStack, browser: Browser
) -> None:
    good = serve(cleanup, lambda request: Response(429 if request.path == "/throttled" else 200))
    bad = serve(cleanup, lambda _: Response(500))
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          api:
            url: ['{good.url}', '{bad.url}']
            fallback: {{url: 'http://127.0.0.1:{free_port()}'}}
            listen: 0
            retry: {{max_attempts: 2, backoff: {{initial: 1ms}}}}
        """,
    )
    browser.open(f"http://{abide.admin}/")
    browser.shows("#upstreams", "fallback")

    def leads_to(path: str, words: str) -> bool:
        call(abide.address, "GET", path)
        return words in browser.text("#verdict")

    wait_until(lambda: leads_to("/", "1 endpoint is set aside"), "the failing one is set aside")
    browser.shows(".endpoint.down", bad.url)
    wait_until(lambda: leads_to("/throttled", "Requests to api are paced"), "api is paced")
    browser.shows("#upstreams", "paced at")
