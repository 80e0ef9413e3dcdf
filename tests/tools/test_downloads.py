"""Package managers and plain clients, against a server that cuts every download twice.

Each tool's own retries are off, so that what recovers is abide.
"""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import HERE, Sandbox, abide_run, free_port
from servers import Certificates
from standins import packages
from standins.downloads import CUTS, Downloads
from standins.packages import PAYLOAD
from standins.server import Server

HOST = "packages.example.com"


@dataclass
class Job:
    command: list[str | Path]
    # A glob for the one file that then holds the payload.
    result: str


# Fills the server, which the tool is to reach at the given URL.
Tool = Callable[[Sandbox, Downloads, str], Job]


def pip(sandbox: Sandbox, files: Downloads, url: str) -> Job:
    packages.add_wheel(files)
    sandbox.env |= {"PIP_RETRIES": "0", "PIP_RESUME_RETRIES": "0", "PIP_CONFIG_FILE": "/dev/null"}
    flags = ["--disable-pip-version-check", "--target=site", f"--index-url={url}/simple"]
    return Job(["pip", "install", *flags, "demo"], "site/demo/payload")


def npm(sandbox: Sandbox, files: Downloads, url: str) -> Job:
    packages.add_npm_package(files, url)
    sandbox.write("package.json", "{}")
    sandbox.env["NPM_CONFIG_GLOBALCONFIG"] = str(sandbox.write("global-npmrc", ""))
    flags = ["--fetch-retries=0", "--no-audit", "--no-update-notifier", f"--registry={url}"]
    return Job(["npm", "install", *flags, "demo"], "node_modules/demo/payload")


def cargo(sandbox: Sandbox, files: Downloads, url: str) -> Job:
    packages.add_crate(files, url)
    sandbox.env |= {"CARGO_NET_RETRY": "0", "CARGO_REGISTRIES_TEST_INDEX": f"sparse+{url}/"}
    manifest = """
        package = {name = "app", edition = "2021"}
        lib = {path = "lib.rs"}
        dependencies.demo = {version = "1", registry = "test"}
    """
    sandbox.write("Cargo.toml", manifest)
    return Job(["cargo", "fetch"], ".cargo/registry/src/*/demo-1.0.0/payload")


def skopeo(sandbox: Sandbox, files: Downloads, url: str) -> Job:
    packages.add_image(files)
    sandbox.env["CONTAINERS_REGISTRIES_CONF"] = str(sandbox.write("registries.conf", ""))
    image = url.replace("https://", "docker://") + "/demo"
    layer = packages.sha256(packages.tar({"payload": PAYLOAD}))
    return Job(["skopeo", "--insecure-policy", "copy", image, "dir:image"], f"image/{layer}")


def apt(sandbox: Sandbox, files: Downloads, url: str) -> Job:
    packages.add_deb(files, sandbox)
    for folder in ["etc/apt/apt.conf.d", "var/lib/apt/lists", "var/cache/apt"]:
        (sandbox.dir / folder).mkdir(parents=True)
    sandbox.write("etc/apt/sources.list", f"deb [trusted=yes] {url} /\n")
    config = f'Dir "{sandbox.dir}"; Acquire::Retries "0"; APT::Sandbox::User "root";\n'
    sandbox.env["APT_CONFIG"] = str(sandbox.write("apt.conf", config))
    return Job(["sh", "-ec", "apt-get update; apt-get download demo"], "demo_1.0_all.deb")


def wget(_: Sandbox, files: Downloads, url: str) -> Job:
    files.add("/payload", PAYLOAD)
    return Job(["wget", "--no-verbose", "--tries=1", f"{url}/payload"], "payload")


def java(_: Sandbox, files: Downloads, url: str) -> Job:
    files.add("/payload", PAYLOAD)
    return Job(["java", HERE / "clients/Download.java", f"{url}/payload", "payload"], "payload")


def needing(program: str, tool: Tool, intercepted: bool) -> object:
    absent = pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")
    return pytest.param(tool, intercepted, marks=absent, id=tool.__name__)


# An intercepted tool uses HTTPS through the forward proxy. The others are given a listener's URL.
each_tool = pytest.mark.parametrize(
    ("tool", "intercepted"),
    [
        pytest.param(pip, True, id="pip"),
        pytest.param(cargo, True, id="cargo"),
        pytest.param(skopeo, True, id="skopeo"),
        needing("npm", npm, intercepted=True),
        needing("apt-get", apt, intercepted=False),
        needing("wget", wget, intercepted=False),
        needing("javac", java, intercepted=False),
    ],
)


@pytest.fixture
def files() -> Downloads:
    return Downloads()


@pytest.fixture
def server(
    files: Downloads, intercepted: bool, certificates: Certificates, cleanup: ExitStack
) -> Server:
    tls = (HOST, certificates.server_context()) if intercepted else None
    return cleanup.enter_context(Server(files, tls))


@each_tool
def test_a_cut_download_fails_without_abide(
    sandbox: Sandbox, files: Downloads, server: Server, tool: Tool
) -> None:
    job = tool(sandbox, files, server.url)
    trust = ["PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"]

    sandbox.start(*job.command, env=dict.fromkeys(trust, sandbox.env["SSL_CERT_FILE"])).fails()

    assert files.cuts


@each_tool
def test_a_cut_download_is_resumed(
    sandbox: Sandbox, files: Downloads, server: Server, tool: Tool, intercepted: bool
) -> None:
    if intercepted:
        url, flags = server.url, f"--intercept {HOST}"
    else:
        listen = f"127.0.0.1:{free_port()}"
        url, flags = f"http://{listen}", f"--upstream {server.url} --listen {listen} --env MIRROR"
    job = tool(sandbox, files, url)

    process = sandbox.start(*abide_run(flags), *job.command)

    process.succeeds()
    (result,) = sandbox.dir.glob(job.result)
    assert PAYLOAD in result.read_bytes()
    assert list(files.cuts.values()) == [CUTS]
    assert "resum" in process.stderr
