"""A real Vault and its CLI."""

from clusters import Vault, needs_slow_programs
from harness import Sandbox, abide_run, abide_wait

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
