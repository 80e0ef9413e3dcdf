"""Real servers for the service presets. Each ends with its sandbox."""

import json
import shutil
import struct
from pathlib import Path

import pytest

from harness import Abide, Process, Sandbox, fetch, free_port, is_healthy


def needs(program: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}: see README.md")


def abide_for(sandbox: Sandbox, preset: str, url: str) -> Abide:
    """The preset alone, with a deadline that a slow machine can meet."""
    upstream = {
        "url": url,
        "listen": "127.0.0.1:0",
        "presets": preset,
        "preserve_host": True,
        "deadline": "2m",
    }
    return Abide(sandbox, f"upstreams: {json.dumps({preset: upstream})}")


def start_healthy(sandbox: Sandbox, health: str, *argv: str, **env: str) -> Process:
    process = sandbox.start(*argv, env=env)
    process.runs_until(lambda: is_healthy(health), f"{argv[0]} is ready")
    return process


def clickhouse(sandbox: Sandbox) -> str:
    port = free_port()
    sandbox.write(
        "clickhouse.xml",
        f"""\
        <yandex>
          <logger><console>1</console><level>error</level></logger>
          <listen_host>127.0.0.1</listen_host>
          <http_port>{port}</http_port>
          <path>{sandbox.dir}/clickhouse/</path>
          <mark_cache_size>1000000</mark_cache_size>
          <profiles><default/></profiles>
          <quotas><default/></quotas>
          <users><default>
            <password/><profile>default</profile><quota>default</quota>
            <networks><ip>127.0.0.1</ip></networks>
          </default></users>
        </yandex>
        """,
    )
    url = f"http://127.0.0.1:{port}"
    start_healthy(sandbox, f"{url}/ping", "clickhouse-server", "--config-file=clickhouse.xml")
    return url


def registry(sandbox: Sandbox, down: Path) -> str:
    """A container registry that fails its own health check while the file `down` exists."""
    address = f"127.0.0.1:{free_port()}"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(sandbox.dir / "registry")}},
        "http": {"addr": address},
        "health": {"file": [{"file": str(down), "interval": "100ms"}]},
    }
    sandbox.write("registry.yaml", json.dumps(config))
    start_healthy(sandbox, f"http://{address}/v2/", "docker-registry", "serve", "registry.yaml")
    return f"http://{address}"


def ollama(sandbox: Sandbox) -> str:
    """A server with room for one waiting request, and the model `tiny`."""
    host = f"127.0.0.1:{free_port()}"
    url = f"http://{host}"
    start_healthy(sandbox, url, "ollama", "serve", OLLAMA_HOST=host, OLLAMA_MAX_QUEUE="1")
    (sandbox.dir / "tiny.gguf").write_bytes(_blank_model())
    sandbox.write("Modelfile", "FROM tiny.gguf")
    sandbox.start("ollama", "create", "tiny", env={"OLLAMA_HOST": host}).succeeds()
    assert b"tiny" in fetch(f"{url}/api/tags")
    return url


def _blank_model() -> bytes:
    """A one-layer Llama in GGUF, whose weights are all zero."""
    width = 64
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    token_types = [2, 3, 3, *[6] * 256]

    def text(value: str) -> bytes:
        return struct.pack("<Q", len(value)) + value.encode()

    def string(value: str) -> bytes:
        return struct.pack("<I", 8) + text(value)

    def number(value: int) -> bytes:
        return struct.pack("<II", 4, value)

    def array(kind: int, items: list[bytes]) -> bytes:
        return struct.pack("<IIQ", 9, kind, len(items)) + b"".join(items)

    metadata = {
        "general.architecture": string("llama"),
        "llama.context_length": number(256),
        "llama.embedding_length": number(width),
        "llama.feed_forward_length": number(width),
        "llama.block_count": number(1),
        "llama.attention.head_count": number(1),
        "llama.attention.layer_norm_rms_epsilon": struct.pack("<If", 6, 1e-5),
        "tokenizer.ggml.model": string("llama"),
        "tokenizer.ggml.tokens": array(8, [text(token) for token in tokens]),
        "tokenizer.ggml.token_type": array(5, [struct.pack("<i", kind) for kind in token_types]),
    }
    rows = {"token_embd": len(tokens), "output_norm": 1, "blk.0.attn_norm": 1, "blk.0.ffn_norm": 1}
    for matrix in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        rows[f"blk.0.{matrix}"] = width

    head = b"GGUF" + struct.pack("<IQQ", 3, len(rows), len(metadata))
    head += b"".join(text(key) + value for key, value in metadata.items())
    size = 0
    for name, count in rows.items():
        head += text(f"{name}.weight") + struct.pack("<IQQIQ", 2, width, count, 0, size)
        size += 4 * width * count
    return head + bytes(-len(head) % 32 + size)
