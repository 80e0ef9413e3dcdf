"""Writes that real servers have run in whole or in part, under a bare run."""

import json
import tarfile
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request as UrlRequest
from urllib.request import urlopen

import services
from clusters import OpenSearch, needs_slow_programs
from harness import Sandbox, abide_run, is_healthy
from servers import Certificates
from services import needs
from standins.server import Request, Response, Server, relay_to

# A name that no preset claims, and that is not on loopback.
HOST = "files.example.com"


def port_of(url: str) -> int:
    return urlsplit(url).port or 80


def call(method: str, url: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urlopen(UrlRequest(url, data, {"Content-Type": "application/json"}, method=method)) as got:
        return json.load(got)


@needs_slow_programs
def test_an_update_by_query_that_is_throttled_half_way_is_not_applied_twice(
    sandbox: Sandbox, certificates: Certificates
) -> None:
    node = OpenSearch(sandbox)
    process = node.start({"indexing_pressure.memory.limit": "20kb"})
    # On a busy machine, each step can take most of the time that one wait allows.
    process.runs_until(lambda: "JVM arguments" in process.stdout, "Java has started")
    process.runs_until(lambda: "no plugins loaded" in process.stdout, "its modules are loaded")
    process.runs_until(lambda: "] starting ..." in process.stdout, "it is starting")
    process.runs_until(lambda: is_healthy(f"{node.url}/_cluster/health"), "it is ready")
    ids = ["a", "b", "c"]
    for name in ids:
        call("PUT", f"{node.url}/counts/_doc/{name}?refresh=true", {"n": 0})
    # The last document grows past the node's limit, so its batch is rejected.
    source = "ctx._source.n++; if (ctx._id == 'c') { ctx._source.padding = params.padding }"
    script = json.dumps({"script": {"source": source, "params": {"padding": "x" * 30_000}}})
    relay, statuses = relay_to(port_of(node.url)), []

    def front(request: Request) -> Response:
        response = relay(request)
        statuses.append(response.status)
        return response

    with Server(front, tls=(HOST, certificates.server_context())) as server:
        url = f"{server.url}/counts/_update_by_query?scroll_size=1"
        curl = sandbox.start(*abide_run(""), "curl", "-s", "--json", script, url)
        answer = json.loads(curl.succeeds())

    assert statuses == [429]
    # Nothing in the answer says that two batches were written.
    assert answer["error"]["type"] == "rejected_execution_exception"
    documents = call("POST", f"{node.url}/counts/_mget", {"ids": ids})["docs"]
    assert [document["_source"]["n"] for document in documents] == [1, 1, 0]


@needs("docker-registry")
@needs("crane")
def test_crane_pushes_although_the_answers_to_its_puts_are_lost(
    sandbox: Sandbox, certificates: Certificates
) -> None:
    registry = services.registry(sandbox, sandbox.dir / "down")
    relay = relay_to(port_of(registry))
    puts: list[Request] = []

    def front(request: Request) -> Response:
        """Lets the first PUT of each blob and manifest commit, and then answers 502."""
        request.headers["X-Forwarded-Proto"] = "https"
        response = relay(request)
        if request.method != "PUT":
            return response
        puts.append(request)
        is_repeat = sum(put.target == request.target for put in puts) > 1
        return response if is_repeat else Response(502, b"Bad Gateway")

    with tarfile.open(sandbox.dir / "layer.tar", "w") as layer:
        layer.add(sandbox.write("file", "content"), "file")
    with Server(front, tls=(HOST, certificates.server_context())):
        push = "crane", "append", "--oci-empty-base", "--new_layer=layer.tar", "--new_tag"
        crane = sandbox.start(*abide_run(""), *push, f"{HOST}/app:1")
        digest = crane.succeeds().partition("@")[2]

    uploads = [put.path for put in puts if "/blobs/uploads/" in put.path]
    assert len(uploads) == len(set(uploads)) == 2
    # abide resent the manifest, so crane never saw that failure.
    assert "/v2/app/manifests/1" not in crane.stderr
    direct = registry.removeprefix("http://")
    assert sandbox.start("crane", "digest", f"{direct}/app:1").succeeds() == digest
