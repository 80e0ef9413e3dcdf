"""A real Vault and its CLI: sealed, unreachable, and losing its leader."""

import json

from clusters import Vault, needs_slow_programs
from harness import Abide, Sandbox, abide_run, abide_wait, free_port, wait_until

pytestmark = needs_slow_programs


def test_a_sealed_vault_is_waited_for(sandbox: Sandbox) -> None:
    vault = Vault(sandbox)
    key, token = vault.initialise()
    sandbox.env |= {"VAULT_ADDR": vault.url, "VAULT_TOKEN": token}
    listing = "vault", "secrets", "list"
    assert "Vault is sealed" in sandbox.start(*listing).fails()
    assert "answered 503" in sandbox.start(*abide_wait("--preset vault --timeout 2s")).fails()

    waiting = sandbox.start(*abide_wait(""), *listing)
    waiting.runs_until(lambda: "answered 503" in waiting.stderr, "it waits")
    retrying = sandbox.start(*abide_run("--deadline 2m"), *listing)
    retrying.runs_until(lambda: "vault-sealed" in retrying.stderr, "it is retried")
    # The call that unseals passes through abide too.
    sandbox.start(*abide_run(""), "vault", "operator", "unseal", key).succeeds()

    assert "cubbyhole/" in waiting.succeeds()
    assert "cubbyhole/" in retrying.succeeds()


def test_abide_says_why_it_gave_up(sandbox: Sandbox) -> None:
    env = {"VAULT_ADDR": f"http://127.0.0.1:{free_port()}", "VAULT_MAX_RETRIES": "0"}
    said = sandbox.start(*abide_run("--deadline 300ms"), "vault", "read", "a", env=env).fails()
    assert "GET /v1/a failed" in said
    assert "connection refused" in said


def test_a_writer_outlives_the_leader_and_writes_no_version_twice(sandbox: Sandbox) -> None:
    leader = Vault(sandbox)
    key, token = leader.initialise()
    leader.unseal(key)
    standbys = [Vault(sandbox, joining=leader) for _ in range(2)]
    for standby in standbys:
        standby.unseal(key)
    sandbox.env |= {"VAULT_ADDR": leader.url, "VAULT_TOKEN": token, "VAULT_MAX_RETRIES": "0"}

    def vault(*args: str) -> str:
        return sandbox.start("vault", *args).succeeds()

    def voters() -> int:
        peers = json.loads(vault("operator", "raft", "list-peers", "-format=json"))
        return sum(server["voter"] for server in peers["data"]["config"]["servers"])

    vault("secrets", "enable", "-path=secret", "kv-v2")
    wait_until(lambda: voters() == 3, "all three vote")
    vault("write", "secret/config", "max_versions=100")
    abide = Abide(
        sandbox,
        f"""
        upstreams:
          vault:
            url: {standbys[0].url}
            listen: 127.0.0.1:0
            presets: vault
        """,
    )

    # `vault write` makes exactly one request, so the first to meet the election is a write.
    def put(number: int, address: str) -> list[str]:
        sandbox.write(f"{number}.json", json.dumps({"data": {"number": number}}))
        return ["vault", "write", f"-address={address}", "secret/data/a", f"@{number}.json"]

    for number in range(3):
        sandbox.start(*put(number, abide.url)).succeeds()
    leader.process.kill()
    direct = sandbox.start(*put(-1, standbys[0].url))
    for number in range(3, 8):
        sandbox.start(*put(number, abide.url)).succeeds()
    assert "connection refused" in direct.fails()
    assert abide.retries("dead_redirect") > 0

    def read(*args: str) -> dict[str, int]:
        got = vault("kv", "get", f"-address={abide.url}", "-format=json", *args, "secret/a")
        data = json.loads(got)["data"]
        return {"number": data["data"]["number"], "version": data["metadata"]["version"]}

    assert read()["version"] == 8
    assert [read(f"-version={n + 1}")["number"] for n in range(8)] == list(range(8))
