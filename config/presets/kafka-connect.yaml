# The Kafka Connect REST API.
#
# A 409 is a rebalance or a duplicate, so the words decide. A request that timed out stays in the
# worker's queue, and may still run. No POST is a read: validation is a PUT.
#
# Sources:
#   apache/kafka, under connect/runtime/src/main/java/org/apache/kafka/connect/runtime/:
#     rest/HerderRequestHandler.java, rest/RestClient.java, rest/resources/RootResource.java,
#     distributed/DistributedHerder.java
# Not checked against a source: the signs in `recognize`, which PUTs and DELETEs may be repeated, and the
# wording of errors just after a write.
description: Kafka Connect while its workers start, rebalance or look for their leader.
deadline: 1m

env:
  - {name: KAFKA_CONNECT_URL, scheme: http}

recognize:
  - request: {path: '^/connectors/[^/]+/(config|status|tasks|pause|resume|restart)/?$'}
  - request: {path: '^/connectors(/|$)'}
    response: {json: {$.error_code: '\d{3}'}}

# Older workers have no /health, and answer 404 to everything while they start.
readiness:
  passes: 2
  probes:
    - path: /health
      expect: {status: [200, 401, 403, 404]}
    - path: /connectors
      expect: {status: [200, 401, 403]}

rules:
  - name: kafka-connect-health
    action: pass
    request: {path: '^/health$'}
    response: {status: 400-599}

  - name: kafka-connect-rebalance
    safe_to_resend: true
    response:
      status: [409, 500]
      message:
        - cannot complete request momentarily
        - cannot complete request because of a conflicting operation
        - because a rebalance is expected

  - name: kafka-connect-starting
    safe_to_resend: true
    response: {status: 503, message: worker is still starting up}

  # The leader was not reached.
  - name: kafka-connect-not-forwarded
    safe_to_resend: true
    response:
      status: 500
      message:
        - trying to forward REST request*connection refused
        - trying to forward REST request*connect timeout
        - trying to forward REST request*no route to host

  # A new connector has not reached this worker, or has no status yet.
  - name: kafka-connect-just-created
    safe_to_resend: true
    after_write: 20s
    request: {not: {method: DELETE}}
    response:
      status: 404
      message: [no status found, connector * not found, unknown connector]

  - name: kafka-connect-server-error
    response:
      status: 500
      message: [request timed out, request interrupted, trying to forward REST request, worker is shutting down]

routes:
  - name: kafka-connect-health-check
    request: {path: '^/health$'}
    gate: false
    max_attempts: 1

  # A PUT names the configuration or the state that is wanted.
  - name: kafka-connect-replacing-put
    request:
      method: PUT
      path:
        - '/connectors/[^/]+/(config|pause|resume|stop|topics/reset)/?$'
        - '/connector-plugins/[^/]+/config/validate/?$'
    idempotent_methods: true

  - name: kafka-connect-delete
    request: {method: DELETE, path: '/connectors/'}
    idempotent_methods: true
