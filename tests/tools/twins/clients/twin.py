"""Makes the requests in the file `jobs` all at once, with curl, wget or Python's requests.

Each line of `jobs` is `ID METHOD URL UPLOAD CHUNKED EXPECT WARM_UP_URL`, with `-` for what is
absent. A body is written to the file `ID`, and `ID STATUS ERROR` is printed, with `-` for no error.
The programs beside this one do the same.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TIMEOUT_SECONDS = 60


class Job(NamedTuple):
    id: str
    method: str
    url: str
    upload: str
    chunked: str
    expect: str
    warm_up: str


def curl(job: Job) -> str:
    common = ["--silent", "--path-as-is", "--max-time", str(TIMEOUT_SECONDS)]
    argv = ["curl", "--fail-early", *common]
    if job.warm_up != "-":
        argv += [job.warm_up, "--next", *common]
    argv += ["--write-out", "%{http_code}", job.url]
    if job.method == "HEAD":
        argv += ["--head", "--output", "/dev/null"]
    else:
        argv += ["--request", job.method, "--output", job.id]
    if job.upload != "-":
        argv += ["--data-binary", f"@{job.upload}"]
        argv += ["--header", "Expect:" if job.expect == "-" else "Expect: 100-continue"]
    if job.chunked != "-":
        argv += ["--header", "Transfer-Encoding: chunked"]
    result = subprocess.run(argv, capture_output=True, text=True)
    return f"{int(result.stdout or 0)} {result.returncode or '-'}"


def wget(job: Job) -> str:
    argv = ["wget", "--tries=1", f"--timeout={TIMEOUT_SECONDS}", "--server-response"]
    argv += ["--content-on-error", f"--method={job.method}", f"--output-document={job.id}", job.url]
    if job.upload != "-":
        argv.append(f"--body-file={job.upload}")
    result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    heads = [line.split() for line in result.stderr.splitlines() if line.startswith("  HTTP/")]
    # 8 says only that the status was an error.
    error = "-" if result.returncode in (0, 8) else result.returncode
    if "timed out" in result.stderr:
        error = "timeout"
    return f"{heads[-1][1] if heads else 0} {error}"


def python(job: Job) -> str:
    import requests

    upload = None if job.upload == "-" else Path(job.upload).read_bytes()
    data = iter([upload]) if upload and job.chunked != "-" else upload
    status = 0
    try:
        with requests.Session() as session:
            if job.warm_up != "-":
                session.get(job.warm_up, timeout=TIMEOUT_SECONDS)
            response = session.request(
                job.method, job.url, data=data, stream=True, timeout=TIMEOUT_SECONDS
            )
            status = response.status_code
            Path(job.id).write_bytes(response.content)
    except requests.RequestException as error:
        return f"{status} {type(error).__name__}"
    return f"{status} -"


if __name__ == "__main__":
    jobs = [Job(*line.split()) for line in Path("jobs").read_text().splitlines()]
    client = {"curl": curl, "wget": wget, "python": python}[sys.argv[1]]
    with ThreadPoolExecutor(len(jobs)) as pool:
        for job, result in zip(jobs, pool.map(client, jobs), strict=True):
            print(job.id, result)
