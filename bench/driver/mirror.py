"""What a bare `abide run` adds to curl's wall time, in TLS on both sides."""

import json
import os
import subprocess
import time
from collections.abc import Iterator

from contenders import BACKEND_PORT, TLS_BACKEND_PORT
from process import CORES, KIB, MIB, BenchError
from rig import Rig, pattern
from table import AtMost, Row

URL = f"https://127.0.0.1:{TLS_BACKEND_PORT}"
# abide lists 127.0.0.1 in NO_PROXY.
CURL = "curl --silent --fail --http1.1 --noproxy ''"
LARGE = 512 * MIB
ROUNDS = 3
LOADS = {
    "A 512 MiB upload": (f"{CURL} --upload-file large {URL}/sink", 2.0),
    "A 512 MiB download": (f"{CURL} {URL}/large", 1.8),
    "5,000 calls on one connection": (f"{CURL} '{URL}/bytes/{KIB}?[1-5000]'", 2.0),
    "100 short processes": (f"for n in $(seq 100); do {CURL} {URL}/bytes/{KIB}; done", 1.05),
}


def against_curl(rig: Rig) -> Iterator[Row]:
    with (rig.folder / "large").open("wb") as large:
        block = pattern(251 * KIB)
        large.writelines(block for _ in range(LARGE // len(block)))
    locations = f"""location = /large {{ alias {rig.folder}/large; }}
        location = /sink {{
            client_max_body_size 0; proxy_request_buffering off; proxy_http_version 1.1;
            proxy_pass http://127.0.0.1:{BACKEND_PORT}/bytes/0;
        }}"""
    report = rig.folder / "report.json"
    roots = rig.folder / "roots.pem"
    environment = {**os.environ, "SSL_CERT_FILE": str(roots), "ABIDE_INTERCEPT_LOOPBACK": "1"}

    def seconds(wrapper: list[str], script: str) -> float:
        pinned = ["taskset", "--cpu-list", ",".join(map(str, CORES))]
        began = time.perf_counter()
        subprocess.run(
            [*pinned, *wrapper, "sh", "-ec", script],
            cwd=rig.folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - began

    with rig.tls_backend(locations):
        with open("/etc/ssl/certs/ca-certificates.crt") as system:
            roots.write_text(system.read() + (rig.folder / "ca.pem").read_text())
        for label, (script, limit) in LOADS.items():
            ratios: dict[str, list[float]] = {build.name: [] for build in rig.builds}
            for _ in range(ROUNDS):
                alone = seconds([], script)
                for build in rig.builds:
                    bare = seconds(
                        [str(build.binary), "run", "--report", str(report), "--"], script
                    )
                    if not json.loads(report.read_text())["requests"]:
                        raise BenchError(f"{build.name} did not read curl's requests")
                    ratios[build.name].append(bare / alone)
            yield Row(
                f"{label}, bare: wall time against curl alone", "times", ratios, AtMost(limit)
            )
