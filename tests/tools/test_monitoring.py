"""The metrics, alert rules and dashboard in deploy/, against promtool and a real Prometheus."""

import itertools
import json
import re
from contextlib import ExitStack, suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from harness import HERE, Abide, Sandbox, fetch, free_port, is_healthy
from standins.server import Request, Response, Server

DEPLOY = HERE.parent.parent / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yaml"
# What Grafana would put in, with "All" chosen.
VARIABLES = {
    "job": ".*",
    "instance": ".*",
    "upstream": ".*",
    "__rate_interval": "1m",
    "__range": "1h",
}


def serve(sandbox: Sandbox, *urls: str) -> Abide:
    return Abide(
        sandbox,
        f"""
        upstreams:
          api:
            url: [{", ".join(urls)}]
            listen: 127.0.0.1:0
            retry: {{max_attempts: 2, backoff: {{initial: 10ms}}}}
            readiness: {{probes: [{{path: /health}}], interval: 100ms}}
        """,
    )


def dashboard_queries() -> list[str]:
    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = variable["query"].removeprefix("label_values(")[:-1].rsplit(", ", 1)
            # Keeps the series that have the label.
            queries.append(f"{series} unless on ({label}) vector(1)")
    return [re.sub(r"\$(\w+)", lambda name: VARIABLES[name[1]], query) for query in queries]


def test_every_alert_passes_its_cases(sandbox: Sandbox) -> None:
    cases = ALERTS.with_suffix(".test.yaml")
    sandbox.start("promtool", "test", "rules", cases).succeeds()
    alerts = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_the_series_that_alerts_use_exist_before_any_traffic(sandbox: Sandbox) -> None:
    abide = serve(sandbox, f"http://127.0.0.1:{free_port()}")
    metrics = fetch(f"http://{abide.admin}/metrics").decode()
    selectors = re.findall(r"(abide_\w+)(?:\{(.*?)\})?", ALERTS.read_text())
    assert selectors
    for name, label in selectors:
        assert re.search(rf"^{name}\b.*{label}", metrics, re.MULTILINE), (name, label)
    assert set(re.findall(r"^abide_(?:re\w+|give_ups)_total\S* (\S+)", metrics, re.MULTILINE)) == {
        "0"
    }


def test_every_dashboard_query_has_data_under_faults(sandbox: Sandbox, cleanup: ExitStack) -> None:
    flaky = itertools.cycle([503, 200])
    gone = itertools.cycle([503, 404])

    def app(request: Request) -> Response:
        if request.path == "/flaky":
            return Response(next(flaky))
        if request.path == "/throttled":
            return Response(429)
        if request.path == "/gone":
            return Response(next(gone))
        return Response(503 if request.path == "/down" else 200)

    upstream = cleanup.enter_context(Server(app))
    abide = serve(sandbox, upstream.url, f"http://127.0.0.1:{free_port()}")
    sandbox.write(
        "prometheus.yml",
        f"""
        global: {{scrape_interval: 1s}}
        rule_files: ['{ALERTS}']
        scrape_configs:
          - job_name: abide
            static_configs: [{{targets: ['{abide.admin}']}}]
        """,
    )
    address = f"127.0.0.1:{free_port()}"
    prometheus = sandbox.start(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address={address}",
    )
    prometheus.runs_until(lambda: is_healthy(f"http://{address}/-/ready"), "Prometheus is ready")

    def values(query: str) -> list[str]:
        answer: Any = json.loads(
            fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        )
        return [series["value"][1] for series in answer["data"]["result"]]

    def faults_were_scraped() -> bool:
        for path in "/fine", "/flaky", "/gone", "/down", "/throttled":
            with suppress(HTTPError):
                fetch(abide.url + path)
        return bool(values("min(rate(abide_requests_total{outcome!='cancelled'}[1m])) > 0"))

    prometheus.runs_until(faults_were_scraped, "Prometheus has seen each outcome")
    for query in dashboard_queries():
        found = values(query)
        assert found, query
        assert "NaN" not in found, query

    sandbox.write("metrics.txt", fetch(f"http://{abide.admin}/metrics").decode())
    sandbox.start("sh", "-c", "promtool check metrics <metrics.txt").succeeds()
