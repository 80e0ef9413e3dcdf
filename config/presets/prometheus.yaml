# Prometheus.
#
# While it replays its write-ahead log, which can take many minutes, every API call gets a plain 503.
# An error from a call that ran is {"status": "error", "errorType": TYPE, "error": TEXT}.
#
# Source: the responses of Prometheus 2.34.0
# Not checked against a source: the wording in prometheus-storage-not-ready.
description: Prometheus while it starts, with queries sent as POST treated as reads.
deadline: 25s # Grafana waits 30 s

env:
  - {name: PROMETHEUS_URL, scheme: http}

readiness:
  passes: 1
  probes:
    - path: /-/ready

rules:
  # A health check wants the present state.
  - name: prometheus-health
    action: pass
    request: {path: '/-/(ready|healthy)$'}
    response: {status: 5xx}

  # The query ran into its own timeout, and a repeat only adds load.
  - name: prometheus-query-too-slow
    action: pass
    response:
      status: 503
      json: {$.errorType: 'timeout|canceled'}

  # Refused before any handler runs.
  - name: prometheus-starting
    safe_to_resend: true
    request: {path: '/api/v1/|/federate$'}
    response:
      status: 503
      body: '\AService Unavailable\z'

  - name: prometheus-storage-not-ready
    safe_to_resend: true
    response:
      status: [500, 503]
      json: {$.error: '(.*: )?TSDB not ready'}

routes:
  # These are answered during the replay too.
  - name: prometheus-no-storage-needed
    request: {path: '/(-/(ready|healthy)|metrics|api/v1/status/(walreplay|buildinfo|flags))$'}
    gate: false

  - name: prometheus-read
    request:
      method: POST
      path: '/api/v1/(query(_range|_exemplars)?|(format|parse)_query|series|labels|read)$'
    idempotent: true
