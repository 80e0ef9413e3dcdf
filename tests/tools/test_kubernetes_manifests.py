"""deploy/kubernetes, against a real kube-apiserver. There is no kubelet, so no pod runs."""

import json
import os
import shutil
from typing import Any

from harness import HERE, Process, Sandbox, fetch, is_healthy
from servers import KubeApiserver

MANIFESTS = HERE.parent.parent / "deploy" / "kubernetes"


def test_the_restricted_level_accepts_them(sandbox: Sandbox, kube_apiserver: KubeApiserver) -> None:
    def kubectl(*args: str) -> Process:
        strict = "--namespace=strict", "--warnings-as-errors"
        return sandbox.start(*kube_apiserver.kubectl(), *strict, *args)

    def create(kind: str, name: str, labels: dict[str, str] | None = None, **rest: Any) -> Process:
        metadata = {"name": name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}
        path = sandbox.write(f"{name}.json", json.dumps(manifest))
        return kubectl("create", f"--filename={path}")

    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    create("Namespace", "strict", levels).succeeds()
    # No controller runs to make it.
    create("ServiceAccount", "default").succeeds()
    applied = kubectl("apply", f"--kustomize={MANIFESTS}", "--output=json").succeeds()
    objects = {item["kind"]: item for item in json.loads(applied)["items"]}
    assert set(objects) == {"ConfigMap", "Deployment", "Job"}

    # The level is enforced on Pods alone, so this does the controllers' work.
    for kind in "Deployment", "Job":
        spec = objects[kind]["spec"]["template"]["spec"]
        create("Pod", kind.lower(), spec=spec).succeeds()
        (sidecar,) = spec["initContainers"]
        assert sidecar["restartPolicy"] == "Always"
        assert sidecar["securityContext"]["readOnlyRootFilesystem"]
        sidecar["securityContext"]["allowPrivilegeEscalation"] = True
        assert "violates PodSecurity" in create("Pod", "lax", spec=spec).fails()

    # The upstream cannot be reached from here, and every probe must pass all the same.
    sandbox.write("abide.yaml", objects["ConfigMap"]["data"]["abide.yaml"])
    abide = sandbox.start(os.environ["ABIDE_BIN"], "serve")
    probes = [sidecar[key]["httpGet"] for key in sidecar if key.endswith("Probe")]
    urls = [f"http://127.0.0.2:{probe['port']}{probe['path']}" for probe in probes]
    abide.runs_until(lambda: is_healthy(urls[0]), "the first probe passes")
    assert [fetch(url) for url in urls] == [b"ok\n", b"ok\n"]
    assert not is_healthy("http://127.0.0.2:9901/readyz")


def test_every_kind_of_workload_gets_the_same_sidecar(
    sandbox: Sandbox, kube_apiserver: KubeApiserver
) -> None:
    def template(restart: str) -> dict[str, Any]:
        own = {"name": "own", "image": "own"}
        spec = {"restartPolicy": restart, "containers": [own]}
        spec |= {"initContainers": [own | {"name": "init"}], "volumes": [{"name": "own"}]}
        return {"template": {"metadata": {"labels": {"app": "own"}}, "spec": spec}}

    lasting = template("Always") | {"selector": {"matchLabels": {"app": "own"}}}
    workloads = [("apps/v1", kind, lasting) for kind in ("StatefulSet", "DaemonSet", "ReplicaSet")]
    jobs = {"schedule": "@daily", "jobTemplate": {"spec": template("Never")}}
    workloads.append(("batch/v1", "CronJob", jobs))
    folder = shutil.copytree(MANIFESTS, sandbox.dir / "manifests")
    metadata = {"name": "own", "labels": {"abide": "sidecar"}}
    with (folder / "job.yaml").open("a") as file:
        for version, kind, spec in workloads:
            manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
            file.write(f"---\n{json.dumps(manifest)}\n")

    apply = "apply", f"--kustomize={folder}", "--output=json"
    applied = json.loads(sandbox.start(*kube_apiserver.kubectl(), *apply).succeeds())
    specs = {item["kind"]: item.get("spec") for item in applied["items"]}
    specs["CronJob"] = specs["CronJob"]["jobTemplate"]["spec"]
    expected = specs["Job"]["template"]["spec"]
    for _, kind, _ in workloads:
        pod = specs[kind]["template"]["spec"]
        assert pod["initContainers"][:-1] == expected["initContainers"], kind
        assert pod["volumes"][:-1] == expected["volumes"], kind
        assert pod["initContainers"][-1]["name"] == "init", kind
