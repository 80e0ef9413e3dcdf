"""Real servers. Each ends with the sandbox it was started in."""

import json
import ssl
from contextlib import suppress
from pathlib import Path

import trustme

from harness import Process, Sandbox, accepts, fetch, free_port, is_healthy


class Certificates:
    """A throwaway CA, and one server certificate for all the given names."""

    def __init__(self, directory: Path, names: list[str]) -> None:
        self.ca, self.cert, self.key = (directory / f"{x}.pem" for x in ("ca", "cert", "key"))
        authority = trustme.CA()
        leaf = authority.issue_cert(*names)
        authority.cert_pem.write_to_path(self.ca)
        leaf.cert_chain_pems[0].write_to_path(self.cert)
        leaf.private_key_pem.write_to_path(self.key)
        self.authority = authority

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


class Etcd:
    """A cluster whose members are known by their client URLs and keep their data when killed."""

    def __init__(self, sandbox: Sandbox, size: int) -> None:
        self._sandbox = sandbox
        self.urls = [f"http://127.0.0.1:{free_port()}" for _ in range(size)]
        self._names = {url: f"member{n}" for n, url in enumerate(self.urls)}
        self._peers = {name: f"http://127.0.0.1:{free_port()}" for name in self._names.values()}
        self._processes: dict[str, Process] = {}
        for url in self.urls:
            self.start(url)
        for url in self.urls:
            self._wait_until_healthy(url)

    def start(self, url: str) -> None:
        name = self._names[url]
        self._processes[url] = self._sandbox.start(
            "etcd",
            f"--name={name}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={self._peers[name]}",
            f"--initial-advertise-peer-urls={self._peers[name]}",
            "--initial-cluster=" + ",".join(f"{n}={peer}" for n, peer in self._peers.items()),
        )

    def _wait_until_healthy(self, url: str) -> None:
        self._processes[url].runs_until(lambda: is_healthy(f"{url}/health"), "etcd is healthy")

    def kill(self, url: str) -> None:
        self._processes[url].kill()

    def leader(self) -> str | None:
        for url in self.urls:
            status = json.loads(fetch(f"{url}/v3/maintenance/status", b"{}"))
            if status.get("leader") == status["header"]["member_id"]:
                return url
        return None


class KubeApiserver:
    """An API server with RBAC and no controllers. It keeps its URL and data across restarts."""

    token = "admin-token"

    def __init__(self, sandbox: Sandbox, certificates: Certificates) -> None:
        self._sandbox = sandbox
        self._certificates = certificates
        self._etcd = Etcd(sandbox, size=1)
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.ca = certificates.ca

    def start(self) -> None:
        """Returns once /readyz passes."""
        tokens = self._sandbox.write("tokens.csv", f"{self.token},admin,1,system:masters\n")
        self._process = self._sandbox.start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd.urls[0]}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._port}",
            # A loopback address may be advertised only if nothing publishes it as an endpoint.
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self._certificates.cert}",
            f"--tls-private-key-file={self._certificates.key}",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self._certificates.ca}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._certificates.cert}",
            f"--service-account-signing-key-file={self._certificates.key}",
        )
        context = ssl.create_default_context(cafile=self.ca)
        self._process.runs_until(
            lambda: is_healthy(f"{self.url}/readyz", context=context), "kube-apiserver is ready"
        )

    def kill(self) -> None:
        self._process.kill()

    def kubectl(self, url: str | None = None, ca: Path | None = None) -> list[str | Path]:
        """The kubectl command for an administrator, at this server or at a proxy for it."""
        return [
            "kubectl",
            f"--server={url or self.url}",
            f"--certificate-authority={ca or self.ca}",
            f"--token={self.token}",
            # Discovery otherwise gets 32 s, which a restart on a slow machine can outlast.
            "--request-timeout=5m",
        ]


class Seaweed:
    """An S3 that verifies SigV4, with buckets as subdomains of s3.amazonaws.com."""

    access_key = "test-access-key"
    secret_key = "test-secret-key"

    def __init__(self, sandbox: Sandbox) -> None:
        self.port = free_port()
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        sandbox.write("s3.json", json.dumps({"identities": [identity]}))
        master = free_port()
        # weed puts sockets with fixed names in /tmp, where two runs would collide, so it gets the
        # sandbox as its /tmp. The program is opened first, in case it is installed there.
        private_tmp = """
            exec 3<"$(command -v "$0")"
            mount --bind . /tmp
            cd /tmp
            exec /proc/self/fd/3 "$@"
        """
        process = sandbox.start(
            *("unshare", "--mount", "sh", "-ec", private_tmp),
            "weed",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-master.peers=none",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            f"-master.port={master}",
            f"-volume.port={free_port()}",
            "-volume.max=16",
            "-volume.minFreeSpace=0",
            f"-filer.port={free_port()}",
            "-s3",
            f"-s3.port={self.port}",
            "-s3.port.iceberg=0",
            "-s3.config=s3.json",
            "-s3.domainName=s3.amazonaws.com",
        )
        process.runs_until(lambda: accepts(self.port), "seaweedfs listens")

        def can_store() -> bool:
            with suppress(OSError):
                return b'"fid"' in fetch(f"http://127.0.0.1:{master}/dir/assign")
            return False

        # The S3 port can open before the volume server has joined.
        process.runs_until(can_store, "seaweedfs has a volume")
