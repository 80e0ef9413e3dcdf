# HashiCorp Consul.
#
# An error is plain text, nearly always in a 500, and each server that forwarded the call puts
# "rpc error making call: " before it. Every write is a PUT, and many cannot be repeated.
#
# Sources:
#   hashicorp/consul: agent/structs/errors.go, agent/consul/rate/handler.go
#   Consul 1.7.3: its responses, and the messages in its binary
# Not checked against a source: consul-starting.
# Nor were the signs in `recognize`, and the wording of errors just after a write.
description: Consul elections and restarts, without repeating a check-and-set, a lock or a transaction.
deadline: 1m # the Go client and the CLI set no timeout

env:
  - {name: CONSUL_HTTP_ADDR, scheme: http, ca: CONSUL_CACERT, cert: CONSUL_CLIENT_CERT, key: CONSUL_CLIENT_KEY}

recognize:
  - request: {headers: {X-Consul-Token: '.+'}}
  - response: {headers: {X-Consul-Index: '\d+'}}
  - response: {headers: {X-Consul-Default-Acl-Policy: '.+'}}
  # Nomad has the first of these messages too, and means the same.
  - request: {path: '^/v1/'}
    response: {body: '\A(rpc error: )*No cluster leader|\Arpc error (making call|getting client): |No known Consul servers|\AACL not found'}

# The status is 200 even without a leader, and then the body is "". It needs no token.
readiness:
  passes: 1
  probes:
    - path: /v1/status/leader
      expect: {body: '\A"[^"]'}

rules:
  # The status is the answer: 429 means a warning and 503 a critical check.
  - name: consul-health
    action: pass
    request: {path: '/v1/agent/health/'}
    response: {status: [429, 503]}

  # The call never reached the Raft log.
  - name: consul-no-leader
    safe_to_resend: true
    response:
      status: [500, 503]
      body: '\A(rpc error( making call)?: |raft apply failed: )*(No cluster leader|No known Consul servers|Raft leader not found in server lookup mapping|Remote DC has no server currently reachable|node is not the leader|leadership transfer in progress|timed out enqueuing operation|Not ready to serve consistent reads)\s*\z'

  # A limit that only the leader could serve comes as a 503.
  - name: consul-throttled
    throttling: true
    safe_to_resend: true
    response:
      status: [500, 503]
      body: '\A(rpc error making call: )*((RPC )?rate limit exceeded|Rate limit reached, try again later)'

  # A new leader sets these up after it is elected.
  - name: consul-starting
    safe_to_resend: true
    deadline: 30s
    response:
      status: 500
      message:
        - The ACL system is currently in legacy mode
        - CA is uninitialized
        - feature-gate policy is not initialized yet

  # The agent could not connect to a server, so it forwarded nothing.
  - name: consul-no-server
    safe_to_resend: true
    response:
      status: 500
      body: '\A(rpc error making call: )*rpc error getting client: failed to get conn: '

  # A new token has not reached this server.
  - name: consul-new-token
    safe_to_resend: true
    after_write: {within: 30s, named_in: credential}
    response:
      status: [403, 500]
      message: ACL not found

  # The write may have committed.
  - name: consul-interrupted
    response:
      status: 500
      body: '\A(rpc error making call: |raft apply failed: )*(leadership lost while committing log|raft is already shutdown|EOF|stream closed|session shutdown|connection is shut down|i/o deadline reached|.*(i/o timeout|connection reset by peer|broken pipe))\s*\z'

routes:
  # A blocking query is silent for up to ten minutes, plus a sixteenth.
  - name: consul-blocking-query
    request: {method: GET, query: '(^|&)index='}
    timeouts: {response: 11m}

  # An agent answers these itself, and they are how a cluster without a leader is inspected and mended.
  - name: consul-no-leader-needed
    request: {path: '/v1/(agent|status|operator/raft)/'}
    gate: false

  - name: consul-stale-read
    request: {method: GET, query: '(^|&)(stale|cached)(=|&|$)'}
    gate: false

  # If the first one committed, a repeat fails its own condition and reports false.
  - name: consul-conditional-write
    request: {method: [PUT, DELETE], query: '(^|&)(cas|acquire|release)='}
    idempotent: false

  # Any PUT that does not just set something: a transaction, an event, a new session or token.
  - name: consul-action
    request:
      method: PUT
      path: '/v1/'
      not: {path: &sets '/v1/(kv/|config$|catalog/(de)?register$|session/(renew|destroy)/|agent/(service|check|token)/|agent/maintenance$)'}
    idempotent: false

  - name: consul-replacing-put
    request: {method: PUT, path: *sets}
    idempotent_methods: true

  - name: consul-delete
    request: {method: DELETE, path: '/v1/(kv|config|acl|query|connect/intentions)/'}
    idempotent_methods: true
