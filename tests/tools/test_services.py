"""Service presets in front of the real servers, each in a state that it gets into by itself."""

import json
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.error import HTTPError

import pytest

import services
from harness import Sandbox, fetch, free_port, is_healthy, wait_until
from services import abide_for, needs


@needs("clickhouse-server")
def test_clickhouse_takes_an_insert_once_its_parts_have_merged(sandbox: Sandbox) -> None:
    url = services.clickhouse(sandbox)
    abide = abide_for(sandbox, "clickhouse", url)
    table = b"t (n UInt8) ENGINE MergeTree ORDER BY n SETTINGS parts_to_throw_insert = 2"
    fetch(url, b"CREATE TABLE " + table + b", parts_to_delay_insert = 2")
    fetch(url, b"SYSTEM STOP MERGES")
    fetch(url, b"INSERT INTO t VALUES (1)")
    fetch(url, b"INSERT INTO t VALUES (2)")
    with pytest.raises(HTTPError) as direct:
        fetch(url, b"INSERT INTO t VALUES (3)")
    assert b"Too many parts" in direct.value.read()

    with ThreadPoolExecutor() as pool:
        insert = pool.submit(fetch, abide.url, b"INSERT INTO t VALUES (3)")
        wait_until(lambda: abide.retries("clickhouse-refused-in-body"), "the insert is retried")
        fetch(url, b"SYSTEM START MERGES")
        fetch(url, b"OPTIMIZE TABLE t")
        insert.result()

    assert fetch(abide.url, b"SELECT n FROM t ORDER BY n") == b"1\n2\n3\n"
    with pytest.raises(HTTPError) as missing:
        fetch(abide.url, b"SELECT n FROM nothing")
    assert "Abide-Gave-Up" not in missing.value.headers


@needs("docker-registry")
@needs("crane")
def test_crane_pushes_to_a_registry_that_is_failing_its_health_check(sandbox: Sandbox) -> None:
    down = sandbox.dir / "down"
    url = services.registry(sandbox, down)
    abide = abide_for(sandbox, "oci", url)
    with tarfile.open(sandbox.dir / "layer.tar", "w") as layer:
        layer.add(sandbox.write("file", "content"), "file")
    push = ["crane", "append", "--oci-empty-base", "--new_layer=layer.tar", "--new_tag"]
    direct = url.removeprefix("http://")

    down.touch()
    wait_until(lambda: not is_healthy(f"{url}/v2/"), "the registry is unhealthy")
    assert "UNAVAILABLE" in sandbox.start(*push, f"{direct}/app:1").fails()
    crane = sandbox.start(*push, f"{abide.address}/app:1")
    crane.runs_until(lambda: abide.retries("oci-unhealthy"), "the push is retried")
    down.unlink()

    digest = crane.succeeds().partition("@")[2]
    assert sandbox.start("crane", "digest", f"{direct}/app:1").succeeds() == digest


@needs("ollama")
def test_ollama_answers_more_requests_than_its_queue_holds(sandbox: Sandbox) -> None:
    url = services.ollama(sandbox)
    abide = abide_for(sandbox, "ollama", url)
    request = {"model": "tiny", "prompt": "a", "stream": False, "options": {"num_predict": 1}}

    def generate(base: str) -> int:
        try:
            fetch(f"{base}/api/generate", json.dumps(request).encode())
        except HTTPError as error:
            return error.code
        return 200

    # The queue fills while the model loads.
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(generate, [url] * 16)) == {200, 503}
        sandbox.start("ollama", "stop", "tiny", env={"OLLAMA_HOST": url}).succeeds()
        wait_until(lambda: b"tiny" not in fetch(f"{url}/api/ps"), "the model is unloaded")
        assert set(pool.map(generate, [abide.url] * 16)) == {200}
    assert abide.retries("ollama-queue-full") > 0


@needs("minio")
@needs("mc")
def test_mc_waits_for_a_minio_cluster_to_get_its_quorum(
    sandbox: Sandbox, cleanup: ExitStack
) -> None:
    # In a container, a cluster refuses to use 127.0.0.1. So the namespace gets a second address.
    host = "192.0.2.1"
    subprocess.run(["ip", "address", "add", f"{host}/32", "dev", "lo"], check=True)
    cleanup.callback(subprocess.run, ["ip", "address", "del", f"{host}/32", "dev", "lo"])
    addresses = [f"{host}:{free_port()}" for _ in range(2)]
    drives = [f"http://{a}{sandbox.dir}/drive-{a[-5:]}-{n}" for a in addresses for n in range(2)]
    # Otherwise it refuses a folder on the root disk.
    env = {"MINIO_CI_CD": "1", "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    url = f"http://{addresses[0]}"
    first = ["minio", "server", f"--address={addresses[0]}", *drives]
    services.start_healthy(sandbox, f"{url}/minio/health/ready", *first, **env)
    abide = abide_for(sandbox, "minio", url)
    sandbox.env["MC_HOST_direct"] = f"http://minioadmin:minioadmin@{addresses[0]}"
    sandbox.env["MC_HOST_proxied"] = f"http://minioadmin:minioadmin@{abide.address}"

    assert not is_healthy(f"{url}/minio/health/cluster")
    assert "not initialized" in sandbox.start("mc", "mb", "direct/early").fails()
    make = sandbox.start("mc", "mb", "proxied/bucket")
    make.runs_until(lambda: abide.retries("minio-refused"), "the call is retried")
    sandbox.start("minio", "server", f"--address={addresses[1]}", *drives, env=env)

    make.succeeds()
    assert "bucket/" in sandbox.start("mc", "ls", "direct").succeeds()
