"""A real kube-apiserver that restarts or never comes back, with only the kubernetes preset."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

from clusters import needs_slow_programs
from harness import PATIENCE, Abide, Sandbox, abide_run, wait_until
from servers import KubeApiserver


def test_held_writes_are_not_released_into_a_server_that_is_still_starting(
    sandbox: Sandbox, kube_apiserver: KubeApiserver
) -> None:
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          kubernetes:
            url: {kube_apiserver.url}
            listen: 127.0.0.1:0
            presets: kubernetes
            deadline: 3m
        """,
    )
    # An administrator bypasses RBAC, whose caches are what a starting server lacks.
    kubectl = kube_apiserver.kubectl()
    binding = "create", "clusterrolebinding", "writer", "--user=writer"
    sandbox.start(*kubectl, *binding, "--clusterrole=cluster-admin").succeeds()
    headers = {
        "Authorization": f"Bearer {kube_apiserver.token}",
        "Impersonate-User": "writer",
        "Content-Type": "application/json",
    }

    def create(number: int) -> int:
        body = json.dumps({"metadata": {"name": f"map-{number}"}}).encode()
        request = Request(f"{abide.url}/api/v1/namespaces/default/configmaps", body, headers)
        with urlopen(request, timeout=PATIENCE) as response:
            return int(response.status)

    kube_apiserver.kill()
    with ThreadPoolExecutor(10) as pool:
        statuses = pool.map(create, range(10))
        wait_until(lambda: abide.status()["waiting"] == 10, "all are held")
        kube_apiserver.start()
        assert list(statuses) == [201] * 10
    assert abide.status()["reason"] == "probes pass"


# It takes the preset's whole deadline.
@needs_slow_programs
def test_helm_waits_once_for_a_server_that_never_comes_back(
    sandbox: Sandbox, kube_apiserver: KubeApiserver
) -> None:
    cluster = {"server": kube_apiserver.url, "certificate-authority": str(kube_apiserver.ca)}
    kubeconfig = {
        "current-context": "only",
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": {"token": kube_apiserver.token}}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
    }
    sandbox.env["KUBECONFIG"] = str(sandbox.write("kubeconfig", json.dumps(kubeconfig)))
    sandbox.start(*abide_run("--kubeconfig --wait"), "helm", "list").succeeds()

    kube_apiserver.kill()
    said = sandbox.start(*abide_run("--kubeconfig"), "helm", "list").fails()
    assert "kubernetes cluster unreachable" in said
    assert "GET /version failed" in said
    assert "connection refused" in said
    # client-go would send the request 11 times if it were answered with a Retry-After.
    assert "gave up on 1 (not_ready x1)" in said
