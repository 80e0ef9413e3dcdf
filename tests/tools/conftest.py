import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "servers")

from browser import Browser  # noqa: E402
from harness import HERE, Sandbox  # noqa: E402
from servers import Certificates, KubeApiserver  # noqa: E402


def pytest_configure() -> None:
    # Outside the namespace, the host names in these tests lead to the real services.
    if "ABIDE_TOOLS_ISOLATED" not in os.environ:
        raise pytest.UsageError("start this suite with tests/tools/run")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Certificates:
    lines = (HERE / "hosts").read_text().splitlines()
    names = [name for line in lines for name in line.partition("#")[0].split()]
    return Certificates(tmp_path_factory.mktemp("certificates"), names)


@pytest.fixture
def sandbox(tmp_path: Path, certificates: Certificates) -> Iterator[Sandbox]:
    sandbox = Sandbox(tmp_path)
    # The test CA plays the part of the system's roots.
    sandbox.env["SSL_CERT_FILE"] = str(certificates.ca)
    # The stand-ins play the part of remote hosts.
    sandbox.env["ABIDE_INTERCEPT_LOOPBACK"] = "1"
    yield sandbox
    sandbox.close()


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def browser(sandbox: Sandbox, cleanup: ExitStack) -> Browser:
    return Browser(sandbox, cleanup)


@pytest.fixture
def kube_apiserver(sandbox: Sandbox, certificates: Certificates) -> KubeApiserver:
    """A real kube-apiserver, ready, on an empty etcd."""
    server = KubeApiserver(sandbox, certificates)
    server.start()
    return server
