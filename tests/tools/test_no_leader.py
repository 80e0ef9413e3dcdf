"""Real Consul, Nomad and etcd, each with its CLI, while there is no leader."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from clusters import Consul, Nomad, needs_slow_programs
from harness import PATIENCE, Abide, Process, Sandbox, abide_run, abide_wait, fetch, wait_until
from servers import Etcd


def says(process: Process, text: str) -> None:
    process.runs_until(lambda: text in process.stderr, f"it says {text!r}")


@needs_slow_programs
def test_consul(sandbox: Sandbox) -> None:
    consul = Consul(sandbox)
    sandbox.env["CONSUL_HTTP_ADDR"] = consul.address
    assert "No cluster leader" in sandbox.start("consul", "kv", "put", "a", "b").fails()

    waiting = sandbox.start(*abide_wait(""), "consul", "kv", "put", "after", "value")
    says(waiting, "/v1/status/leader answered 200, but")
    retrying = sandbox.start(*abide_run(""), "consul", "kv", "put", "during", "value")
    says(retrying, "consul-no-leader")
    # The CLI's -cas cannot create a key, so this one is sent by hand.
    create = 'curl --silent -X PUT -d value "$CONSUL_HTTP_ADDR/v1/kv/once?cas=0"'
    conditional = sandbox.start(*abide_run(""), "sh", "-c", create)
    says(conditional, "consul-no-leader")
    consul.complete()

    assert "Success" in waiting.succeeds()
    assert "Success" in retrying.succeeds()
    assert conditional.succeeds().strip() == "true"
    keys = sandbox.start("consul", "kv", "get", "-keys").succeeds()
    assert keys.split() == ["after", "during", "once"]


@needs_slow_programs
def test_nomad(sandbox: Sandbox) -> None:
    nomad = Nomad(sandbox)
    sandbox.env["NOMAD_ADDR"] = nomad.url
    put = "nomad", "var", "put", "-out=none"
    direct = sandbox.start(*put, "direct", "a=b")

    waiting = sandbox.start(*abide_wait(""), "nomad", "namespace", "apply", "after")
    says(waiting, "/v1/status/leader answered 200, but")
    retrying = sandbox.start(*abide_run(""), *put, "-check-index=0", "during", "a=b")
    says(retrying, "nomad-no-leader")
    assert "No cluster leader" in direct.fails()
    nomad.complete()

    waiting.succeeds()
    retrying.succeeds()
    stored = json.loads(fetch(f"{nomad.url}/v1/vars"))
    assert [variable["Path"] for variable in stored] == ["during"]


@pytest.fixture
def etcd(sandbox: Sandbox) -> Etcd:
    """Two members, of which only the first is running."""
    etcd = Etcd(sandbox, size=2)
    survivor, other = etcd.urls
    sandbox.env["ETCDCTL_ENDPOINTS"] = survivor.removeprefix("http://")
    etcd.kill(other)
    wait_until(
        lambda: b"\netcd_server_has_leader 0" in fetch(f"{survivor}/metrics"), "there is no leader"
    )
    return etcd


def versions(sandbox: Sandbox) -> list[int]:
    listing = sandbox.start("etcdctl", "get", "", "--prefix", "--write-out=json").succeeds()
    return [entry["version"] for entry in json.loads(listing)["kvs"]]


def test_etcdctl(sandbox: Sandbox, etcd: Etcd) -> None:
    waiting = sandbox.start(*abide_wait(""), "etcdctl", "put", "after", "value")
    says(waiting, "answered 503")
    read = "etcdctl", "--command-timeout=2m", "get", "absent"
    reading = sandbox.start(*abide_run("--deadline 2m"), *read)
    says(reading, "etcd-grpc-interrupted")
    etcd.start(etcd.urls[1])

    waiting.succeeds()
    reading.succeeds()
    assert versions(sandbox) == [1]


def test_etcds_json_gateway(sandbox: Sandbox, etcd: Etcd) -> None:
    survivor, other = etcd.urls
    abide = Abide(
        sandbox, f"upstreams: {{etcd: {{url: '{survivor}', listen: 0, presets: etcd}}}}\n"
    )
    # With this header, etcd refuses a write at once, before it proposes it.
    body = json.dumps({"key": b64encode(b"during").decode()}).encode()
    write = Request(f"{abide.url}/v3/kv/put", body, {"Grpc-Metadata-hasleader": "true"})
    with ThreadPoolExecutor() as pool:
        written = pool.submit(urlopen, write, timeout=PATIENCE)
        wait_until(lambda: abide.retries("etcd-no-leader"), "the write is retried")
        etcd.start(other)
        assert written.result().status == 200

    assert versions(sandbox) == [1]
