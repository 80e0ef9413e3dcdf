# HashiCorp Nomad.
#
# An error is plain text, nearly always in a 500, and each server that forwarded the call puts
# "rpc error: " before it. Nomad treats PUT as POST.
#
# Sources:
#   hashicorp/nomad: nomad/structs/errors.go
#   Nomad 1.11.3: its responses, and the messages in its binary
# Not checked against a source: the signs in `recognize`, and the wording of errors just after a write.
description: Nomad elections and restarts, without dispatching or registering a job twice.
deadline: 1m # the Go client and the CLI set no timeout

env:
  - {name: NOMAD_ADDR, scheme: http, ca: NOMAD_CACERT, cert: NOMAD_CLIENT_CERT, key: NOMAD_CLIENT_KEY}

recognize:
  - request: {headers: {X-Nomad-Token: '.+'}}
  - response: {headers: {X-Nomad-Index: '\d+'}}
  - response: {body: '\A(rpc error: )*No path to node|keyring has not been initialized yet'}

# Without a leader the body is "". Without `stale`, the answer would take five seconds. It needs no token.
readiness:
  passes: 1
  probes:
    - path: /v1/status/leader?stale
      expect: {body: '\A"[^"]'}

rules:
  # A health check wants the present state.
  - name: nomad-health
    action: pass
    request: {path: '/v1/agent/health$'}
    response: {status: 5xx}

  # The call never reached the Raft log.
  - name: nomad-no-leader
    safe_to_resend: true
    response:
      status: [500, 503]
      body: '\A(rpc error: )*(No cluster leader|no servers|node is not the leader|leadership transfer in progress|timed out enqueuing operation|Not ready to serve consistent reads)\s*\z'

  # The agent could not connect to a server, so it forwarded nothing.
  - name: nomad-no-server
    safe_to_resend: true
    response:
      status: 500
      body: '\A(rpc error: )+failed to get conn: '

  # A node that has just lost its server, or a new leader without its keys. A dead node reads the same.
  - name: nomad-not-yet
    safe_to_resend: true
    deadline: 20s
    response:
      status: [404, 500]
      body: '\A(rpc error: )*(No path to node|([\w ]+: )*keyring has not been initialized yet)\s*\z'

  # A new token has not reached this server.
  - name: nomad-new-token
    safe_to_resend: true
    after_write: {within: 30s, named_in: credential}
    response:
      status: [403, 500]
      message: ACL token not found

  # The write may have committed.
  - name: nomad-interrupted
    response:
      status: 500
      body: '\A(rpc error: )*(leadership lost while committing log|raft is already shutdown|EOF|stream closed|session shutdown|connection is shut down|.*(i/o timeout|connection reset by peer|broken pipe))\s*\z'

routes:
  # A blocking query is silent for up to ten minutes, plus a sixteenth.
  - name: nomad-blocking-query
    request: {method: GET, query: '(^|&)index='}
    timeouts: {response: 11m}

  # An agent answers these itself, and they are how a cluster without a leader is inspected and mended.
  - name: nomad-no-leader-needed
    request: {path: '/v1/(agent/|status/|operator/raft/|metrics$)'}
    gate: false

  - name: nomad-stale-read
    request: {method: GET, query: '(^|&)stale(=|&|$)'}
    gate: false

  # If the first one committed, a repeat fails its own condition.
  - name: nomad-conditional-write
    request: {method: [PUT, POST, DELETE], query: '(^|&)(cas|lock-(acquire|release))(=|&|$)'}
    idempotent: false

  - name: nomad-read
    request: {method: [PUT, POST], path: '/v1/(search(/fuzzy)?|jobs/(parse|statuses)|validate/job|job/[^/]+/plan)$'}
    idempotent: true

  # Any PUT that does not just set something. A repeat could dispatch a second job, or make a second token.
  - name: nomad-action
    request:
      method: PUT
      path: '/v1/'
      not: {path: &sets '/v1/(var/|namespace(/|$)|acl/policy/)'}
    idempotent: false

  - name: nomad-replacing-put
    request: {method: PUT, path: *sets}
    idempotent_methods: true

  - name: nomad-delete
    request: {method: DELETE, path: '/v1/(job|var|namespace|acl|volume|node/pool)/'}
    idempotent_methods: true
