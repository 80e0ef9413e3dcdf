# Prometheus.
#
# While it replays its write-ahead log, which can take many minutes, every API call gets a plain 503.
# An error from a call that ran is {"status": "error", "errorType": TYPE, "error": TEXT}.
#
# Sources:
#   the responses of Prometheus 2.34.0
#   prometheus/prometheus issue 8474; grafana/mimir issues 3126, 3589 and 5923
# Not checked against a source: the wording in prometheus-storage-not-ready.
# Nor were the signs in `recognize`.
description: Prometheus while it starts, with queries sent as POST treated as reads.
deadline: 25s # Grafana waits 30 s

env:
  - {name: PROMETHEUS_URL, scheme: http}

recognize:
  - {request: {headers: {X-Prometheus-Remote-Write-Version: '.+'}}, scope: request}
  - request: {path: '/api/v1/(query_range|query_exemplars|label/[^/]+/values)$'}
  # Other services take SQL at this path, but not in a form.
  - request: {method: POST, path: '/api/v1/(query|series|labels)$', headers: {Content-Type: 'application/x-www-form-urlencoded.*'}}
  - request: {path: '/api/v1/'}
    response: {json: {$.status: error, $.errorType: '\w+'}}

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

  # Cortex, Mimir and Thanos. Unlike a limit on the rate, it lasts until it is raised or series go idle.
  - name: prometheus-quota-spent
    action: pass
    response:
      status: 429
      message: [series limit, metadata limit, active series, max-series, above the limit]

  # A proxy in front can say the same of a call that ran, so a snapshot or a deletion is not resent.
  - name: prometheus-starting
    request: {path: '/api/v1/|/federate$'}
    response:
      status: 503
      body: '\AService Unavailable\z'

  - name: prometheus-storage-not-ready
    safe_to_resend: true
    response:
      status: [500, 503]
      json: {$.error: '(.*: )?TSDB not ready'}

  - name: prometheus-write-failed
    request: {method: POST, path: &remote-write '/api/(v1/(write|push|receive)|prom/push)$'}
    response: {status: 500}

routes:
  # These are answered during the replay too.
  - name: prometheus-no-storage-needed
    request: {path: '/(-/(ready|healthy)|metrics|api/v1/status/(walreplay|buildinfo|flags))$'}
    gate: false

  # A sample that is there already is ignored, so the protocol has senders repeat after any 5xx.
  - name: prometheus-remote-write
    request: {method: POST, path: *remote-write}
    idempotent: true

  - name: prometheus-read
    request:
      method: POST
      path: '/api/v1/(query(_range|_exemplars)?|(format|parse)_query|series|labels|read)$'
    idempotent: true
