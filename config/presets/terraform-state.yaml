# Terraform and OpenTofu state: the http backend (GitLab's included) and HCP Terraform.
#
# A failed save halts an apply, and the backend's own retries last about three seconds. A write
# replaces the whole state, so it can be resent. A lock cannot: if the first one committed, the
# second collides with it and leaves the state locked.
#
# Sources:
#   hashicorp/terraform, opentofu/opentofu: internal/backend/remote-state/http/client.go, backend.go
#   hashicorp/go-tfe: v1.go
#   hashicorp/terraform pull request 35747
#   GitLab: lib/api/terraform/state.rb
# Not checked against a source: which PUTs and DELETEs may be repeated.
description: Terraform and OpenTofu state reads, writes and unlocks through a backend outage.
deadline: 10m # the state client sets no timeout

hosts: [app.terraform.io, app.eu.terraform.io, archivist.terraform.io]
env:
  - {name: TF_HTTP_ADDRESS, only_path: true}
  - {name: TF_HTTP_LOCK_ADDRESS, only_path: true}
  - {name: TF_HTTP_UNLOCK_ADDRESS, only_path: true}
  - {name: TFE_ADDRESS}

rules:
  # HCP Terraform refuses an unlock until it has processed the last upload.
  - name: terraform-state-upload-pending
    safe_to_resend: true
    request: {method: POST, path: '/workspaces/[^/]+/actions/unlock$'}
    response:
      status: [400, 409, 503]
      body: 'latest state version is still pending'

  # Terraform must see who holds the lock. Waiting for it is what -lock-timeout is for.
  - name: terraform-state-lock-held
    action: pass
    response: {status: [409, 423]}

  # HCP Terraform's reset header is the seconds to wait. The pattern keeps out an epoch time.
  - name: terraform-state-rate-limit
    safe_to_resend: true
    response:
      status: 429
      headers: {X-RateLimit-Reset: '\d{1,5}(\.\d+)?'}
    delay: {header: X-RateLimit-Reset, format: seconds}

  # A 500 can be permanent, so it gets less patience than an outage.
  - name: terraform-state-server-error
    deadline: 2m
    response: {status: 500}

routes:
  # An unlock names the lock it releases.
  - name: terraform-state-unlock
    request: {method: UNLOCK}
    idempotent: true

  # The consul backend. A repeat fails its own condition, or opens a second session.
  - name: terraform-state-consul-conditional
    request: {method: [PUT, DELETE], path: '/v1/kv/', query: '(^|&)(cas|acquire|release)='}
    idempotent: false

  - name: terraform-state-consul-session
    request: {method: PUT, path: '/v1/(txn|session/create|event/fire/.+|acl/(bootstrap|token|token/[^/]+/clone|policy|role))$'}
    idempotent: false

  # Methods and addresses are configurable, and a state may have any name, `locks` included. So the body
  # decides first, then the lock's id, which only a write has in its query, and last the path.
  - name: terraform-state-lock-body
    request:
      method: [POST, PUT, PATCH]
      body: '\A\s*\{\s*"ID"\s*:\s*"[^"]*"\s*,\s*"Operation"'
    idempotent: false

  - name: terraform-state-write-body
    request:
      method: [POST, PUT, PATCH]
      body: '\A\s*\{[^{}]*"(lineage|serial|terraform_version)"\s*:'
      not: &not-the-http-backend
        # HCP Terraform, where a POST creates a state version or a run.
        - {path: '^/api/(tfe/)?v2/'}
        - {headers: {Content-Type: 'application/vnd\.api\+json.*'}}
        # The S3 backend, and any write that would fail its own condition the second time.
        - {headers: {Authorization: 'AWS4-.*'}}
        - {headers: {If-Match: '.*'}}
        - {headers: {If-None-Match: '.*'}}
        - {query: '(^|&)ifGenerationMatch='}
        # The rest of GitLab, where a project may be named after Terraform.
        - {path: '^/api/v4/|\.git/', not: {path: '/terraform/state/'}}
    idempotent: true

  - name: terraform-state-write-locked
    request: {method: [POST, PUT], query: '(^|&)ID=', not: *not-the-http-backend}
    idempotent: true

  - name: terraform-state-lock-path
    request:
      method: [POST, PUT, PATCH]
      path: '(?i)/(un)?locks?(/|$)|\.(tf)?lock$'
      not: {path: '/terraform/state/[^/]+$'} # GitLab, where this is the state's name
    idempotent: false

  - name: terraform-state-write
    request:
      method: [POST, PUT]
      path: '(?i)(\b|_|tf)states?(\b|_)'
      not: *not-the-http-backend
    idempotent: true

  # The backend sends a digest with every body.
  - name: terraform-state-write-digest
    request:
      method: [POST, PUT]
      path: '(?i)terraform|tofu'
      headers: {Content-MD5: '.+'}
      not: *not-the-http-backend
    idempotent: true

  # HCP Terraform takes a state or a configuration at an address of its own.
  - name: terraform-state-upload
    request: {method: PUT, path: '/v1/object/'}
    idempotent_methods: true

  # GitLab's unlock, and the removal of a state or a workspace.
  - name: terraform-state-delete
    request: {method: DELETE}
    idempotent_methods: true
