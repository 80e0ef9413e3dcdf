"""Real nginx restarts in the middle of a download, perhaps with another file in its place."""

import os
import random
import shutil
from pathlib import Path

import pytest

from harness import Process, Sandbox, abide_run, accepts, free_port

SIZE = 8 << 20
ZEROS = slice(1 << 20, SIZE - (1 << 20))


def publish(path: Path, content: bytes) -> None:
    """nginx makes a file's ETag of its size and its time, so each version gets the same one."""
    path.write_bytes(content)
    os.utime(path, (1_000_000_000, 1_000_000_000))


def start_nginx(sandbox: Sandbox, port: int, directives: str) -> Process:
    kinds = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
    config = sandbox.write(
        "nginx.conf",
        f"""
        daemon off; master_process off; pid nginx.pid; user root;
        events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
            server {{ listen {port}; root .; {directives} }}
        }}
        """,
    )
    nginx = sandbox.start("nginx", "-e", "stderr", "-p", sandbox.dir, "-c", config)
    nginx.runs_until(lambda: accepts(port), "nginx listens")
    return nginx


def version(seed: int, zeros: bool) -> bytes:
    content = bytearray(random.Random(seed).randbytes(SIZE))
    if zeros:
        content[ZEROS] = bytes(ZEROS.stop - ZEROS.start)
    return bytes(content)


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
@pytest.mark.parametrize("directives", ["", "max_ranges 0;"], ids=["ranges", "no-ranges"])
@pytest.mark.parametrize("change", ["same", "changed", "changed-around-zeros"])
def test_a_download_is_one_file_or_fails(change: str, directives: str, sandbox: Sandbox) -> None:
    port, zeros, saved = free_port(), change == "changed-around-zeros", sandbox.dir / "saved"
    old = version(1, zeros)
    publish(sandbox.dir / "file", old)
    # Before the restart it sends 4 MiB at once, and then next to nothing.
    nginx = start_nginx(sandbox, port, f"{directives} limit_rate_after 4m; limit_rate 1k;")
    url = f"http://files.example.com:{port}/file"
    curl = sandbox.start(*abide_run("--deadline 2m"), "curl", "-sS", "-o", saved, url)
    curl.runs_until(lambda: saved.exists() and saved.stat().st_size > 3 << 20, "curl has begun")

    nginx.kill()
    if change != "same":
        publish(sandbox.dir / "file", version(2, zeros))
    start_nginx(sandbox, port, directives)

    if change == "same":
        curl.succeeds()
    else:
        curl.fails()
    content = saved.read_bytes()
    assert old.startswith(content), "a wrong byte"
    assert (len(content) == SIZE) == (change == "same")
