"""kubectl and helm under --kubeconfig, with a real kube-apiserver."""

import json
import os
from pathlib import Path

import pytest

from harness import Process, Sandbox, abide_run, wait_until
from servers import Certificates, KubeApiserver
from standins.server import Request, Response, Server, json_response

ABIDE = abide_run("--kubeconfig --deadline 3m")
WHOAMI = "kubectl auth whoami -o jsonpath={.status.userInfo.username}"


@pytest.fixture(autouse=True)
def kubeconfig(sandbox: Sandbox, certificates: Certificates, kube_apiserver: KubeApiserver) -> None:
    """Two files, with a context for each way of signing in."""
    del sandbox.env["SSL_CERT_FILE"]
    for name, group in [("alice", "system:masters"), ("bob", "guests"), ("carol", "guests")]:
        issued = certificates.authority.issue_cert(name, common_name=name, organization_name=group)
        issued.cert_chain_pems[0].write_to_path(sandbox.dir / f"{name}.crt")
        issued.private_key_pem.write_to_path(sandbox.dir / f"{name}.key")

    def plugin(name: str, status: dict[str, str]) -> dict[str, object]:
        version = "client.authentication.k8s.io/v1"
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        path = sandbox.write(f"{name}.json", json.dumps(credential))
        options = {"apiVersion": version, "interactiveMode": "Never", "provideClusterInfo": True}
        return {"exec": options | {"command": "cat", "args": [str(path)]}}

    carol = {
        "clientCertificateData": (sandbox.dir / "carol.crt").read_text(),
        "clientKeyData": (sandbox.dir / "carol.key").read_text(),
    }
    users = {
        "alice": {"client-certificate": "alice.crt", "client-key": "alice.key"},
        "bob": {"client-certificate": "bob.crt", "client-key": "bob.key"},
        "token": {"token": kube_apiserver.token},
        "token-plugin": plugin("token", {"token": kube_apiserver.token}),
        "certificate-plugin": plugin("carol", carol),
    }
    cluster = {"server": kube_apiserver.url, "certificate-authority": str(certificates.ca)}
    first: dict[str, object] = {
        "current-context": "alice",
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": n, "context": {"cluster": "test", "user": n}} for n in users],
    }
    second: dict[str, object] = {
        "users": [{"name": name, "user": user} for name, user in users.items()]
    }
    header = {"apiVersion": "v1", "kind": "Config"}
    paths = [sandbox.write(n, json.dumps(header | c)) for n, c in [("a", first), ("b", second)]]
    sandbox.env["KUBECONFIG"] = ":".join(map(str, paths))


def across_a_kill(sandbox: Sandbox, server: KubeApiserver, *command: str | Path) -> Process:
    server.kill()
    assert "refused" in sandbox.start(*command).fails()
    process = sandbox.start(*ABIDE, *command)
    process.runs_until(lambda: "is waiting" in process.stderr, "a request is held")
    server.start()
    return process


def test_kubectl_keeps_each_identity_across_a_kill(
    sandbox: Sandbox, kube_apiserver: KubeApiserver
) -> None:
    contexts = "alice bob token token-plugin certificate-plugin"
    script = f"for c in {contexts}; do {WHOAMI} --request-timeout=5m --context $c; echo; done"
    expected = ["alice", "bob", "admin", "admin", "carol"]
    assert sandbox.start("sh", "-ec", script).succeeds().split() == expected

    kubectl = across_a_kill(sandbox, kube_apiserver, "sh", "-ec", script)

    assert kubectl.succeeds().split() == expected
    assert "recovered" in kubectl.stderr
    refused = sandbox.start(*ABIDE, "kubectl", "--context=bob", "get", "secrets").fails()
    assert 'User "bob" cannot list' in refused


@pytest.mark.skipif(not os.environ["ABIDE_TOOLS_CLIENTS"], reason="needs --slow")
def test_helm_installs_across_a_kill(sandbox: Sandbox, kube_apiserver: KubeApiserver) -> None:
    helm = Path(os.environ["ABIDE_TOOLS_CLIENTS"]) / "bin" / "helm"
    (sandbox.dir / "chart" / "templates").mkdir(parents=True)
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
    sandbox.write("chart/templates/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}")

    upgrade = across_a_kill(sandbox, kube_apiserver, helm, "upgrade", "--install", "web", "./chart")

    assert "STATUS: deployed" in upgrade.succeeds()
    assert "STATUS: deployed" in sandbox.start(helm, "status", "web").succeeds()


CHANGES = """
    kubectl config use-context bob
    kubectl config set-context --current --namespace=web
    kubectl config set-credentials token --token=renewed
    kubectl config set-credentials token-plugin --exec-arg=other.json --exec-env=A=b
    kubectl config set-cluster spare --server=https://spare.example.com
    kubectl config set-cluster test --tls-server-name=localhost
    kubectl config set-context new --cluster=test --user=alice
    kubectl config rename-context certificate-plugin no
    kubectl config delete-context token
    kubectl config delete-user bob
"""


def test_kubectl_leaves_each_file_as_it_does_alone(sandbox: Sandbox) -> None:
    files = [sandbox.dir / name for name in "ab"]
    before = [path.read_text() for path in files]

    def outcome(*front: str | Path) -> list[str]:
        for path, text in zip(files, before, strict=True):
            path.write_text(text)
        sandbox.start(*front, "sh", "-ec", CHANGES).succeeds()
        view = ["kubectl", "config", "view", "--raw", "--kubeconfig"]
        return [sandbox.start(*view, path).succeeds() for path in files]

    assert outcome(*ABIDE) == outcome()


def test_what_works_alone_works(
    sandbox: Sandbox, certificates: Certificates, kube_apiserver: KubeApiserver
) -> None:
    """One API server serves all of these, since it is slow to start."""

    def config(name: str, cluster: str) -> dict[str, str]:
        text = f"""
            current-context: x
            contexts: [{{name: x, context: {{cluster: c, user: u}}}}]
            clusters: [{{name: c, cluster: {{server: '{kube_apiserver.url}', {cluster}}}}}]
            users: [{{name: u, user: {{token: {kube_apiserver.token}}}}}]
        """
        return {"KUBECONFIG": str(sandbox.write(name, text))}

    def whoami(script: str, env: dict[str, str] | None = None) -> str:
        return sandbox.start(*ABIDE, "sh", "-ec", script, env=env).succeeds()

    assert whoami(WHOAMI, config("leaf", f"certificate-authority: {certificates.cert}")) == "admin"
    assert whoami(WHOAMI, config("yes", "insecure-skip-tls-verify: yes")) == "admin"
    assert whoami(f"{WHOAMI} --insecure-skip-tls-verify", config("no-ca", "")) == "admin"
    assert whoami(f"{WHOAMI} --certificate-authority {certificates.ca}") == "alice"
    assert whoami(f"{WHOAMI} --client-certificate bob.crt --client-key bob.key") == "bob"
    assert whoami(f"cp yes later; {WHOAMI}", {"KUBECONFIG": "later"}) == "admin"

    dead = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": "default", "name": "gone"},
        },
    }
    sandbox.start(
        "kubectl", "create", "-f", sandbox.write("dead.json", json.dumps(dead))
    ).succeeds()
    probe = ["kubectl", "get", "--raw", "/apis/metrics.k8s.io/v1beta1"]
    wait_until(lambda: "ServiceUnavailable" in sandbox.start(*probe).fails(), "the API is down")
    script = f"kubectl get pods; ! {' '.join(probe)}"
    sandbox.start(*abide_run("--kubeconfig --report r.json"), "sh", "-ec", script).succeeds()
    assert json.loads((sandbox.dir / "r.json").read_text())["waited_ms"] == 0


def test_a_renewed_oidc_token_is_kept(sandbox: Sandbox) -> None:
    """The issuer is a stand-in, so the cluster refuses the token once kubectl has stored it."""

    def issue(request: Request) -> Response:
        if request.method == "GET":
            return json_response(200, {"token_endpoint": f"{issuer.url}/token"})
        tokens = {"access_token": "a", "id_token": "e30.e30.e30", "refresh_token": "renewed"}
        return json_response(200, tokens)

    with Server(issue) as issuer:
        settings = f"idp-issuer-url={issuer.url},client-id=a,refresh-token=first"
        login = ["oidc", "--auth-provider=oidc", f"--auth-provider-arg={settings}"]
        sandbox.start("kubectl", "config", "set-credentials", *login).succeeds()
        sandbox.start("kubectl", "config", "set-context", "alice", "--user=oidc").succeeds()
        script = 'eval "$("$0" start --kubeconfig)"; kubectl get --raw /api; "$0" stop'
        sandbox.start("sh", "-c", script, os.environ["ABIDE_BIN"]).succeeds()
    assert "refresh-token: renewed" in (sandbox.dir / "a").read_text()
