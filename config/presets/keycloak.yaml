# Keycloak: the admin API and the OpenID Connect endpoints.
#
# Two changes that race give the loser a 500 that says only unknown_error, as any other fault does.
# Keycloak has no quotas.
#
# Sources:
#   keycloak/keycloak pull request 47234, and issues 11588, 38970, 47783 and 50924
# Not checked against a source: the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: Keycloak while it starts, and changes that lost a race; token requests treated as reads.
deadline: 1m

env:
  - {name: KEYCLOAK_URL}

recognize:
  - request: {path: '/realms/[^/]+/protocol/openid-connect/|^(/auth)?/admin/realms(/|$)'}

# The health checks are off by default, and on another port.
readiness:
  passes: 1
  probes:
    - path: /realms/master

rules:
  - name: keycloak-health
    action: pass
    request: {path: '^(/auth)?/health(/|$)'}
    response: {status: 400-599}

  # Turned away before any handler runs.
  - name: keycloak-starting
    safe_to_resend: true
    response: {status: 503, message: bootstrap in progress}

  - name: keycloak-server-error
    deadline: 4s
    response: {status: 500}

routes:
  - name: keycloak-health-check
    request: {path: '^(/auth)?/health(/|$)'}
    gate: false
    max_attempts: 1

  # A token that nobody received does no harm. A code, a refresh token or an OTP may work only once.
  - name: keycloak-token
    request:
      method: POST
      path: '/protocol/openid-connect/token$'
      body: '(\A|&)grant_type=(client_credentials|password)(&|\z)'
      not: {body: '(\A|&)(t?otp|client_assertion)='}
    idempotent: true

  - name: keycloak-post-read
    request:
      method: POST
      path: '/(openid-connect/(token/introspect|userinfo)|partial-export|policy/evaluate)$'
    idempotent: true

  # Each call sends a mail.
  - name: keycloak-send-mail
    request: {method: PUT, path: '/(execute-actions-email|send-verify-email|reset-password-email)$'}
    idempotent: false

  # Any other PUT replaces an object or adds a member.
  - name: keycloak-replacing-put
    request:
      method: PUT
      path: '/admin/realms/'
    idempotent_methods: true

  - name: keycloak-delete
    request: {method: DELETE, path: '/admin/realms/'}
    idempotent_methods: true
