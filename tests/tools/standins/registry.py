"""One host that serves a package named `greeting` to every kind of package manager."""

import hashlib
import io
import json
import tarfile
import zipfile

from standins.server import Request, Response

HOST = "files.example.com"
URL = f"https://{HOST}"
GREETING = "hello, world"


def tarball(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel() -> bytes:
    buffer = io.BytesIO()
    info = "greeting-1.2.3.dist-info"
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.2.3\n"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return buffer.getvalue()


PACKAGE = {"name": "greeting", "version": "1.2.3"}
WHEEL = "greeting-1.2.3-py3-none-any.whl"
CRATE = tarball(
    {
        "greeting-1.2.3/Cargo.toml": '[package]\nname = "greeting"\nversion = "1.2.3"\n',
        "greeting-1.2.3/src/lib.rs": "",
    }
)
CONDA_PACKAGE = PACKAGE | {"build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}

FILES: dict[str, str | bytes | dict[str, object]] = {
    "/bucket/hello": GREETING,
    "/repo.git/info/refs": f"{'1' * 40}\trefs/heads/main\n",
    "/repo.git/HEAD": "ref: refs/heads/main\n",
    "/simple/greeting/": f'<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>',
    f"/{WHEEL}": wheel(),
    "/npm/greeting": {
        "name": "greeting",
        "dist-tags": {"latest": "1.2.3"},
        "versions": {"1.2.3": PACKAGE},
    },
    "/cargo/config.json": {"dl": f"{URL}/crates"},
    "/cargo/gr/ee/greeting": {
        "name": "greeting",
        "vers": "1.2.3",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(CRATE).hexdigest(),
    },
    "/crates/greeting/1.2.3/download": CRATE,
    "/apt/Packages": "Package: greeting\nVersion: 1.2.3\nArchitecture: all\n",
    "/conda/noarch/repodata.json": {"packages": {"greeting-1.2.3-0.tar.bz2": CONDA_PACKAGE}},
    "/conda/linux-64/repodata.json": {"packages": {}},
    "/maven/com/example/greeting/1.2.3/greeting-1.2.3.pom": """<project>
        <modelVersion>4.0.0</modelVersion><packaging>pom</packaging>
        <groupId>com.example</groupId><artifactId>greeting</artifactId><version>1.2.3</version>
        </project>""",
    "/go/example.com/greeting/@v/v1.2.3.info": {"Version": "v1.2.3"},
    "/go/example.com/greeting/@v/v1.2.3.mod": "module example.com/greeting\n",
    "/go/example.com/greeting/@v/list": "v1.2.3\n",
    "/charts/index.yaml": {
        "apiVersion": "v1",
        "entries": {"greeting": [PACKAGE | {"apiVersion": "v2", "urls": ["greeting.tgz"]}]},
    },
    "/state": {
        "version": 4,
        "serial": 1,
        "lineage": "test",
        "outputs": {"greeting": {"value": GREETING, "type": "string"}},
    },
    "/v1/models": {"object": "list", "data": [{"id": GREETING}]},
}


def registry(request: Request) -> Response:
    match FILES.get(request.path.replace("/./", "/")):
        case None:
            return Response(404)
        case bytes(content):
            return Response(200, content, {"Content-Type": "application/octet-stream"})
        case str(text):
            kind = "html" if text.startswith("<!DOCTYPE") else "plain"
            return Response(200, text.encode(), {"Content-Type": f"text/{kind}"})
        case value:
            return Response(200, json.dumps(value).encode(), {"Content-Type": "application/json"})
