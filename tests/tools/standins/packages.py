"""The least that each package manager takes for a registry, with one package that holds PAYLOAD."""

import gzip
import hashlib
import io
import json
import random
import tarfile
import zipfile

from harness import Sandbox
from standins.downloads import Downloads

# It does not compress, so every package is large enough to be cut.
PAYLOAD = random.Random(0).randbytes(900_000)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def tar(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            writer.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def add_wheel(files: Downloads) -> None:
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as writer:
        writer.writestr("demo/payload", PAYLOAD)
        info = "demo-1.0.dist-info"
        writer.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        writer.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        writer.writestr(f"{info}/RECORD", "")
    name = "demo-1.0-py3-none-any.whl"
    files.add(f"/{name}", wheel.getvalue())
    link = f'<!DOCTYPE html><a href="/{name}#sha256={sha256(wheel.getvalue())}">{name}</a>'
    files.add("/simple/demo/", link.encode(), "text/html")


def add_npm_package(files: Downloads, url: str) -> None:
    package = {"name": "demo", "version": "1.0.0"}
    contents = {"package/package.json": json.dumps(package).encode(), "package/payload": PAYLOAD}
    tarball = gzip.compress(tar(contents))
    files.add("/demo-1.0.0.tgz", tarball)
    dist = {"tarball": f"{url}/demo-1.0.0.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    versions = {"1.0.0": package | {"dist": dist}}
    index = {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    files.add("/demo", json.dumps(index).encode(), "application/json")


def add_crate(files: Downloads, url: str) -> None:
    contents = {
        "demo-1.0.0/Cargo.toml": b'[package]\nname = "demo"\nversion = "1.0.0"\n',
        "demo-1.0.0/src/lib.rs": b"",
        "demo-1.0.0/payload": PAYLOAD,
    }
    crate = gzip.compress(tar(contents))
    files.add("/crates/demo/1.0.0/download", crate)
    files.add("/config.json", json.dumps({"dl": f"{url}/crates"}).encode())
    entry = {"name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate)}
    files.add("/de/mo/demo", json.dumps(entry).encode())


def add_deb(files: Downloads, sandbox: Sandbox) -> None:
    control = "Package: demo\nVersion: 1.0\nArchitecture: all\nMaintainer: -\nDescription: demo\n"
    (sandbox.dir / "deb/DEBIAN").mkdir(0o755, parents=True)
    sandbox.write("deb/DEBIAN/control", control)
    (sandbox.dir / "deb/payload").write_bytes(PAYLOAD)
    sandbox.start("dpkg-deb", "-Znone", "--build", "deb", "built.deb").succeeds()
    deb = (sandbox.dir / "built.deb").read_bytes()
    files.add("/demo.deb", deb)
    index = f"{control}Filename: demo.deb\nSize: {len(deb)}\nSHA256: {sha256(deb)}\n"
    files.add("/Packages", index.encode())


def add_image(files: Downloads) -> None:
    def blob(content: bytes, kind: str) -> dict[str, object]:
        digest = f"sha256:{sha256(content)}"
        files.add(f"/v2/demo/blobs/{digest}", content)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    layer = tar({"payload": PAYLOAD})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}"]}
    config = {"architecture": "amd64", "os": "linux", "rootfs": rootfs}
    manifest_type = "application/vnd.oci.image.manifest.v1+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "config": blob(json.dumps(config).encode(), "config.v1+json"),
        "layers": [blob(layer, "layer.v1.tar")],
    }
    files.add("/v2/", b"{}", "application/json")
    files.add("/v2/demo/manifests/latest", json.dumps(manifest).encode(), manifest_type)
