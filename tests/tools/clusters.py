"""Real servers that elect a leader or take time to start. Each ends with its sandbox."""

import json
import os
import shutil
import urllib.error
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from harness import Process, Sandbox, accepts, fetch, free_port, is_healthy, wait_until

needs_slow_programs = pytest.mark.skipif(
    not os.environ.get("ABIDE_TOOLS_SLOW"), reason="needs tests/tools/run --slow"
)


def status_of(url: str) -> int | None:
    """The status of a GET, or None if nothing answers."""
    try:
        fetch(url)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None
    return 200


class Vault:
    """One node with Raft storage. It starts sealed."""

    def __init__(self, sandbox: Sandbox, joining: "Vault | None" = None) -> None:
        port, cluster_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        data = sandbox.dir / f"vault-{port}"
        data.mkdir()
        raft: dict[str, Any] = {"path": str(data), "node_id": f"node-{port}"}
        if joining:
            raft["retry_join"] = [{"leader_api_addr": joining.url}]
        listener = {
            "address": f"127.0.0.1:{port}",
            "cluster_address": f"127.0.0.1:{cluster_port}",
            "tls_disable": True,
        }
        config = {
            "storage": {"raft": raft},
            "listener": {"tcp": listener},
            "api_addr": self.url,
            "cluster_addr": f"https://127.0.0.1:{cluster_port}",
            "disable_mlock": True,
        }
        path = sandbox.write(f"vault-{port}.json", json.dumps(config))
        self.process = sandbox.start("vault", "server", f"-config={path}")
        self.process.runs_until(self.health, "Vault answers")

    def health(self) -> int | None:
        return status_of(f"{self.url}/v1/sys/health")

    def initialise(self) -> tuple[str, str]:
        """Returns the unseal key and the root token."""
        shares = json.dumps({"secret_shares": 1, "secret_threshold": 1}).encode()
        secrets = json.loads(fetch(f"{self.url}/v1/sys/init", shares))
        return secrets["keys"][0], secrets["root_token"]

    def unseal(self, key: str) -> None:
        def is_unsealed() -> bool:
            # A node that is still joining refuses the key.
            with suppress(OSError):
                fetch(f"{self.url}/v1/sys/unseal", json.dumps({"key": key}).encode())
            return self.health() in (200, 429)

        self.process.runs_until(is_unsealed, "Vault is unsealed")


class Consul:
    """Servers that elect no leader until the second has started."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._first_gossip = free_port()
        self.address = self._start(self._first_gossip)

    def complete(self) -> None:
        self._start(free_port())

    def _start(self, gossip: int) -> str:
        http = free_port()
        process = self._sandbox.start(
            *("consul", "agent", "-server", "-bootstrap-expect=2", "-bind=127.0.0.1"),
            f"-node=node-{http}",
            f"-data-dir=consul-{http}",
            f"-retry-join=127.0.0.1:{self._first_gossip}",
            "-retry-interval=1s",
            "-disable-host-node-id",
            f"-http-port={http}",
            f"-serf-lan-port={gossip}",
            f"-server-port={free_port()}",
            "-serf-wan-port=-1",
            "-dns-port=-1",
            # How long a call waits for a leader before it fails. The default is 7 s.
            '-hcl=performance { rpc_hold_timeout = "200ms", raft_multiplier = 1 }',
        )
        process.runs_until(lambda: accepts(http), "Consul listens")
        return f"127.0.0.1:{http}"


class Nomad:
    """Servers that elect no leader until the second has started."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._first_gossip = free_port()
        self.url = self._start(self._first_gossip)

    def complete(self) -> None:
        self._start(free_port())

    def _start(self, gossip: int) -> str:
        http = free_port()
        config = f"""
            name = "node-{http}"
            data_dir = "{self._sandbox.dir}/nomad-{http}"
            bind_addr = "127.0.0.1"
            disable_update_check = true
            ports {{ http = {http}, rpc = {free_port()}, serf = {gossip} }}
            advertise {{ http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }}
            consul {{ auto_advertise = false, server_auto_join = false }}
            server {{
              enabled = true
              bootstrap_expect = 2
              server_join {{
                retry_join = ["127.0.0.1:{self._first_gossip}"]
                retry_interval = "1s"
              }}
            }}
        """
        path = self._sandbox.write(f"nomad-{http}.hcl", config)
        process = self._sandbox.start("nomad", "agent", f"-config={path}")
        process.runs_until(lambda: accepts(http), "Nomad listens")
        return f"http://127.0.0.1:{http}"


class StartingPrometheus:
    """A Prometheus that listens, and is not ready until `finish_starting`.

    It opens its query log last of all. That log is a pipe, so it waits there for a reader.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._pipe = sandbox.dir / "queries"
        os.mkfifo(self._pipe)
        config = sandbox.write("prometheus.yaml", f"global: {{query_log_file: {self._pipe}}}")
        process = sandbox.start(
            "prometheus", f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"
        )
        process.runs_until(lambda: is_healthy(f"{self.url}/-/healthy"), "Prometheus listens")

    def finish_starting(self) -> None:
        self._sandbox.start("cat", self._pipe)


class OpenSearch:
    """One node, which is not started until `start`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self, extra_settings: dict[str, str] | None = None) -> Process:
        prefix = Path(os.environ["ABIDE_TOOLS_SLOW"])
        config = self._sandbox.dir / "config"
        shutil.copytree(prefix / "libexec" / "opensearch" / "config", config)
        # The defaults write logs into the installation.
        options = (config / "jvm.options").read_text().splitlines()
        (config / "jvm.options").write_text("\n".join(x for x in options if "logs/" not in x))
        settings = {
            "http.port": self._port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "path.data": self._sandbox.dir / "data",
            "path.logs": self._sandbox.dir / "logs",
            **(extra_settings or {}),
        }
        return self._sandbox.start(
            # OpenSearch refuses to run as root.
            *("unshare", "--map-user=65534", "--map-group=65534", "opensearch"),
            *(f"-E{key}={value}" for key, value in settings.items()),
            env={
                "OPENSEARCH_PATH_CONF": str(config),
                "OPENSEARCH_JAVA_HOME": str(prefix / "lib" / "jvm"),
                "OPENSEARCH_JAVA_OPTS": "-Xms400m -Xmx400m -XX:TieredStopAtLevel=1",
                "OPENSEARCH_TMPDIR": str(self._sandbox.dir),
            },
        )


class Minio:
    """An S3 with one bucket. It keeps its URL and data across restarts."""

    access_key = "test-access-key"
    secret_key = "test-secret-key"
    bucket = "state"

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        (sandbox.dir / "minio" / self.bucket).mkdir(parents=True)
        self.start()
        wait_until(lambda: is_healthy(f"{self.url}/minio/health/cluster"), "MinIO is ready")

    def start(self) -> None:
        self._process = self._sandbox.start(
            *("minio", "server", "minio", f"--address=127.0.0.1:{self._port}"),
            env={
                "MINIO_ROOT_USER": self.access_key,
                "MINIO_ROOT_PASSWORD": self.secret_key,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                # Otherwise it refuses a folder on the root disk.
                "MINIO_CI_CD": "on",
            },
        )

    def kill(self) -> None:
        self._process.kill()
