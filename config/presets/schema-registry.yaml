# Confluent Schema Registry, and the registries that copy its API.
#
# An error is {"error_code", "message"}. Registering a schema that the subject already has returns its
# id, so a registration can be resent.
#
# Sources:
#   confluentinc/schema-registry, under core/src/main/java/io/confluent/kafka/schemaregistry/rest/:
#     exceptions/Errors.java, resources/SubjectVersionsResource.java
# Not checked against a source: schema-registry-quota-spent.
# Nor were the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: Schema Registry leader elections and store timeouts, with lookups treated as reads.
deadline: 50s # the Java client waits 60 s
client_timeout: 60s

hosts: '*.confluent.cloud'
env:
  - {name: SCHEMA_REGISTRY_URL, scheme: http, list: true}
  - {name: SCHEMA_REGISTRY_REST_ENDPOINT} # Terraform

recognize:
  - {request: {headers: {Content-Type: 'application/vnd\.schemaregistry.*'}}, scope: request}
  - {response: {headers: {Content-Type: 'application/vnd\.schemaregistry.*'}}, scope: request}
  - request: {path: '^/(subjects|schemas|compatibility)/'}
    response: {json: {$.error_code: '[45]\d{4}'}}

readiness:
  passes: 1
  probes:
    - path: /subjects?limit=1
      expect: {status: [200, 401, 403]}

rules:
  - name: schema-registry-quota-spent
    action: pass
    response:
      status: 4xx
      message: [schema limit, maximum number of schemas, quota exceeded]

  # There was no leader to send it to.
  - name: schema-registry-no-leader
    safe_to_resend: true
    response: {status: 500, code: '50004'}

  # The store failed, timed out, or the leader did not answer. The write may be in the log.
  - name: schema-registry-store-failure
    response: {status: 500, code: ['50001', '50002', '50003']}

  # A schema that cannot be handled is a plain 500 too.
  - name: schema-registry-server-error
    deadline: 4s
    response: {status: 500}

routes:
  # A lookup, and a compatibility test.
  - name: schema-registry-post-read
    request: {method: POST, path: ['/subjects/[^/]+/?$', '/compatibility/subjects/']}
    idempotent: true

  # Version -1 asks for a new version in any case.
  - name: schema-registry-register
    request:
      method: POST
      path: '/subjects/[^/]+/versions/?$'
      not: {json: {'$.version': '-1'}}
    idempotent: true

  # A repeat would delete the version before it too.
  - name: schema-registry-delete-latest
    request: {method: DELETE, path: '/versions/(latest|-1)/?$'}
    idempotent: false

  # A compatibility level or a mode.
  - name: schema-registry-replacing-put
    request:
      method: PUT
      path: '^/(config|mode)(/|$)'
    idempotent_methods: true

  - name: schema-registry-delete
    request: {method: DELETE, path: '^/(subjects|config|mode)/'}
    idempotent_methods: true
