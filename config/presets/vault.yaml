# HashiCorp Vault and OpenBao.
#
# An error is {"errors": [TEXT]}, and TEXT may be wrapped as "1 error occurred:\n\t* TEXT\n\n".
#
# Sources:
#   hashicorp/vault: sdk/logical/response_util.go, sdk/logical/error.go, sdk/helper/consts/error.go
#   hashicorp/vault-plugin-secrets-kv issue 75
#   hashicorp/terraform-provider-vault: util/util.go, vault/resource_namespace.go,
#     internal/vault/secrets/ephemeral/gcp_oauth2_access_token.go
#   openbao/openbao: internal/http/handler.go, internal/http/util.go
# Not checked against a source: the overload wording, vault-database-raced, and the list in vault-backend-failure.
# Nor were the signs in `recognize`, which PUTs and DELETEs may be repeated, and the wording of errors just
# after a write.
description: Vault and OpenBao while sealed, electing a leader or catching up on replication.
deadline: 50s # the Go client and the CLI wait 60 s
client_timeout: 60s
error_members: {errors: ['{{message}}']}

hosts: '*.hashicorp.cloud'
env:
  - {name: VAULT_ADDR, ca: VAULT_CACERT, cert: VAULT_CLIENT_CERT, key: VAULT_CLIENT_KEY}
  - {name: BAO_ADDR, ca: BAO_CACERT, cert: BAO_CLIENT_CERT, key: BAO_CLIENT_KEY}

recognize:
  - request: {headers: {X-Vault-Token: '.+'}}
  - request: {headers: {X-Vault-Request: 'true'}}
  - request: {path: '^/v1/'}
    response:
      body: '\A\s*\{\s*"errors"\s*:\s*\[\s*"'
      message: [Vault, active * node not found, required index state, non-versioned to versioned data, no handler for route, storage during setup]

# A standby will do, so long as it knows of a leader to forward to.
readiness:
  passes: 1
  probes:
    - path: /v1/sys/health?standbyok=true&perfstandbyok=true
    - path: /v1/sys/leader
      expect:
        status: [200, 404] # a namespace does not serve it
        not: {json: {'$.ha_enabled': 'true', '$.is_self': 'false', '$.leader_address': ''}}

rules:
  # The status is the answer: 429 is a healthy standby, 501 uninitialised, 503 sealed.
  - name: vault-health
    action: pass
    request: {path: '/v1/sys/health/?$'}
    response: {status: 400-599}

  # These last until leases expire or an administrator acts.
  - name: vault-needs-operator
    action: pass
    response:
      status: [429, 503]
      body: 'lease count quota exceeded|API access to this namespace has been locked'

  - name: vault-sealed
    safe_to_resend: true
    response:
      status: [500, 503]
      json: {'$.errors[*]': '(1 error occurred:\s*\* )?(error performing token check: )?Vault is sealed\s*'}

  # The node could neither serve the request nor forward it.
  - name: vault-no-active-node
    safe_to_resend: true
    response:
      status: [500, 503]
      json:
        '$.errors[*]': '(1 error occurred:\s*\* )?((local )?node (is )?not active but active (cluster )?node not found|no active Vault instance found|Vault is in standby mode|please forward to the active node)\s*'

  - name: vault-overloaded
    safe_to_resend: true
    response:
      status: 503
      json: {'$.errors[*]': '(1 error occurred:\s*\* )?overloaded, try again later\s*'}

  # This node has not yet replicated the state that X-Vault-Index or the token requires.
  - name: vault-replication-lag
    safe_to_resend: true
    response:
      status: 412
      body: 'required index state not present'

  # A KV version 2 mount refuses requests for a moment after it is enabled.
  - name: vault-kv-upgrading
    safe_to_resend: true
    response:
      status: [400, 503]
      json: {'$.errors[*]': '(?s)(Upgrading|Waiting for the primary to upgrade) from non-versioned to versioned data.*'}

  # A mount's storage is read-only while the mount is set up.
  - name: vault-mount-starting
    safe_to_resend: true
    deadline: 15s
    response:
      status: [400, 500]
      message: cannot write to storage during setup

  # A namespace is deleted in the background. A child that is still there reads the same.
  - name: vault-namespace-still-deleting
    after_delete: {within: 1m, unseen: 4s}
    request: {method: DELETE, path: '/sys/namespaces/'}
    response: {status: 400, message: [child namespaces exist, containing child namespaces]}

  # Google has not heard of a new roleset's key yet.
  - name: vault-new-roleset
    after_write: {within: 1m, unseen: 4s}
    response: {status: 400, message: make sure your roleset service account and key are still valid}

  # A new mount, namespace or role has not reached this node.
  - name: vault-just-created
    safe_to_resend: true
    after_write: 10s
    request: {not: {method: DELETE}}
    response:
      status: [400, 404]
      message: [no handler for route, namespace not found, unknown role, invalid role name, role * could not be found]

  # Two credentials changed the same PostgreSQL grant, and the loser's transaction was rolled back.
  - name: vault-database-raced
    safe_to_resend: true
    deadline: 15s
    request: {path: '/creds/[^/]+$'}
    response: {status: 500, message: tuple concurrently updated}

  # Vault uses 500 for many permanent errors, so only these are retried.
  - name: vault-backend-failure
    deadline: 15s
    response:
      status: 500
      json:
        '$.errors[*]': '(?s)(.*[:*] )?(internal error|context (deadline exceeded|canceled)|connection refused|i/o timeout|Unexpected response code: 5\d\d.*|No cluster leader|leadership lost[\w ]*|node is not the leader)\s*'

routes:
  - name: vault-health-check
    request: {path: '/v1/sys/health/?$'}
    gate: false
    max_attempts: 1

  # The calls that bring a sealed Vault up must not wait for it to be up.
  - name: vault-unseal
    request: {path: '/v1/sys/(init|unseal|seal-status|leader|storage/raft/join)$'}
    gate: false

  # Vault treats PUT as POST: a repeat issues a second token, certificate or secret version.
  - name: vault-put
    request: {method: PUT}
    idempotent: false

  # Reading a dynamic secret creates an account or a key, and a lease.
  - name: vault-dynamic-secret
    request:
      method: GET
      path: ['/(creds|sts)/[^/]+$', '/(roleset|static-account)/[^/]+/key$', '^/v1/gcp[^/]*/key/[^/]+$']
      not: {path: '^/v1/(secret/|.*/(meta)?data/)'}
    idempotent: false

  - name: vault-list
    request: {method: LIST}
    idempotent: true

  # During an election, a standby redirects to the leader that has died.
  - name: vault-redirect
    check_redirects: true

  - name: vault-delete
    request: {method: DELETE, path: '/v1/'}
    idempotent_methods: true
