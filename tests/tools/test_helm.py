"""helm, while a real kube-apiserver is killed between the head of a 200 and its body."""

import http.client
import ssl
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from harness import PATIENCE, Sandbox, abide_run
from servers import KubeApiserver
from standins.downloads import break_off
from standins.server import FRAMING, Request, Response, Server


class Relay:
    """Passes requests to the API server as an administrator, so that a crash can be timed."""

    def __init__(self, server: KubeApiserver) -> None:
        # Called once, when the next `/version` has been answered. That answer's body is lost.
        self.crash: Callable[[], None] | None = None
        self.down = False
        self._server = server

    def __call__(self, request: Request) -> Response:
        if self.down:
            raise ConnectionAbortedError
        response = self._pass_on(request)
        crash = self.crash
        if crash is None or request.path != "/version":
            return response
        self.crash = None
        crash()
        return Response(200, break_off(b""), response.headers | {"Content-Length": "400"})

    def _pass_on(self, request: Request) -> Response:
        headers = dict(request.headers) | {"Authorization": f"Bearer {self._server.token}"}
        address = urlsplit(self._server.url).netloc
        context = ssl.create_default_context(cafile=self._server.ca)
        connection = http.client.HTTPSConnection(address, timeout=PATIENCE, context=context)
        with closing(connection):
            connection.request(request.method, request.target, request.body, headers)
            response = connection.getresponse()
            kept = {k: v for k, v in response.getheaders() if k.lower() not in FRAMING}
            return Response(response.status, response.read(), kept)


def install(sandbox: Sandbox) -> list[str | Path]:
    (sandbox.dir / "web/templates").mkdir(parents=True)
    sandbox.write("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
    sandbox.write("web/templates/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}")
    return ["helm", "install", "web", "./web"]


def test_an_install_rides_out_a_crash(
    sandbox: Sandbox, kube_apiserver: KubeApiserver, cleanup: ExitStack
) -> None:
    relay = Relay(kube_apiserver)
    url = cleanup.enter_context(Server(relay)).url
    command = install(sandbox)

    # Without abide, the lost body alone is fatal.
    relay.crash = lambda: None
    assert "EOF" in sandbox.start(*command, f"--kube-apiserver={url}").fails()

    def kill() -> None:
        kube_apiserver.kill()
        relay.down = True

    relay.crash = kill
    flags = f"--upstream {url} --env HELM_KUBEAPISERVER --preset kubernetes --deadline 3m"
    helm = sandbox.start(*abide_run(flags), *command)
    helm.runs_until(lambda: relay.down, "the API server is killed")
    kube_apiserver.start()
    relay.down = False

    assert "STATUS: deployed" in helm.succeeds()
    sandbox.start(*kube_apiserver.kubectl(), "get", "configmap", "web").succeeds()
