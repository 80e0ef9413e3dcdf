"""The real openai SDK, with its own retries, against nginx's real `limit_req`."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contenders import BACKEND_PORT, Contender, Setup, nginx
from process import CORES, running
from rig import Rig
from table import AtMost, Row

CALLS = 1000
WORKERS = 100
PER_SECOND = 25
HEADERS = {
    "": "",
    ", with `Retry-After`": "add_header Retry-After 1 always;",
    ", with `RateLimit`": """add_header RateLimit '"all";r=0;t=1' always;
        add_header RateLimit-Policy '"all";q=25;w=1' always;""",
}


@dataclass(frozen=True)
class Batch:
    calls_per_success: float
    time_against_ideal: float
    failures: int
    most_overtaking: int


def run_batch(rig: Rig, who: Contender | None, headers: str) -> Batch:
    port = next(rig.ports)
    log = rig.folder / f"{port}.access"
    limiter = nginx(
        rig.folder / f"{port}.conf",
        1024,
        f"""log_format ids '$status $http_x_number';
        limit_req_zone $server_port zone=all:64k rate={PER_SECOND}r/s;
        server {{
            listen 127.0.0.1:{port}; access_log {log} ids;
            location = /v1/chat/completions {{
                limit_req zone=all burst=5 nodelay; limit_req_status 429; error_page 429 = @limited;
                proxy_method GET; proxy_pass_request_body off; proxy_set_header Content-Length "";
                proxy_pass http://127.0.0.1:{BACKEND_PORT}/bytes/16;
            }}
            location @limited {{ {headers} return 429 '{{"error": {{"message": "Slow down"}}}}'; }}
        }}""",
    )

    def through(port: int) -> float:
        script = Path(__file__).with_name("openai_batch.py")
        command = ["python", str(script), f"http://127.0.0.1:{port}/v1", str(CALLS), str(WORKERS)]
        return float(subprocess.run(command, check=True, capture_output=True).stdout)

    with running(limiter, CORES, port, rig.folder / f"{port}.log") as server:
        server.connect().close()
        if who is None:
            seconds = through(port)
        else:
            with rig.start(who, Setup(endpoints=[port])) as proxy:
                proxy.connect().close()
                seconds = through(proxy.port)
    lines = [line.split() for line in log.read_text().splitlines()]
    accepted = [int(number) for status, number in lines if status == "200"]
    overtaking = (sum(other > own for other in accepted[:n]) for n, own in enumerate(accepted))
    return Batch(
        len(lines) / len(accepted),
        seconds * PER_SECOND / len(accepted),
        CALLS - len(accepted),
        max(overtaking),
    )


def rate_limit(rig: Rig) -> Iterator[Row]:
    for variant, headers in HEADERS.items():
        alone = run_batch(rig, None, headers)
        batches = {build.name: run_batch(rig, build, headers) for build in rig.builds}
        for field, unit, limit in (
            ("calls_per_success", "times", 1.3),
            ("time_against_ideal", "times", 1.15),
            ("failures", "", 0),
            ("most_overtaking", "", WORKERS),
        ):
            figure = f"{field.replace('_', ' ')} (the SDK alone: {getattr(alone, field):.3g})"
            samples = {name: [getattr(batch, field)] for name, batch in batches.items()}
            yield Row(f"A limit of 25 a second{variant}: {figure}", unit, samples, AtMost(limit))
