# Elasticsearch.
#
# The clients retry 429, 502, 503 and 504, as the standard rules do. This preset picks out the ones
# that will not clear or have partly run, and says which requests are idempotent. A bulk 200 with
# failed items is handed over, because the other items were written.
#
# Sources:
#   elastic/elasticsearch-py: the PUT operations
#   elastic-transport 8.19.1 and 9.6.2 (PyPI): elastic_transport/_transport.py, _models.py
#   elastic/kibana: src/core/packages/elasticsearch/server-utils/src/is_retryable_es_client_error.ts
#   elastic/elasticsearch pull request 34460, issues 49393 and 77906
# Not checked against a source: security-starting, update-raced and node-lost.
# Nor were the signs in `recognize`.
description: Elasticsearch back-pressure and elections, with searches treated as reads.
deadline: 8s # the 8.x Python client waits 10 s
client_timeout: 10s
error_members: {error: {type: proxy_error, reason: '{{message}}', root_cause: [{type: proxy_error, reason: '{{message}}'}]}}

hosts:
  - '*.found.io'
  - '*.cloud.es.io'
  - '*.elastic-cloud.com'
  - '*.es.*.elastic.cloud'
  - '*.es.amazonaws.com'
  - '*.aoss.amazonaws.com'
env:
  - {name: ELASTICSEARCH_URL, scheme: http, list: true}
  - {name: ELASTICSEARCH_ENDPOINTS, scheme: http, list: true} # Terraform
  - {name: OPENSEARCH_URL, scheme: http, list: true}

recognize:
  - response: {headers: {X-Elastic-Product: Elasticsearch}}
  - response: {body: '\A\s*\{\s*"error"\s*:\s*\{\s*"root_cause"|OpenSearch Security not initialized'}
  - request: {path: '/_(m?search|count|mget|bulk|doc|update|reindex|(update|delete)_by_query|mapping|settings|cluster)(/|$)'}

# The call needs a master. One lost index keeps a working cluster red, so red counts only while shards start.
readiness:
  passes: 2
  probes:
    - path: /_cluster/health
      expect:
        not: {json: {'$.status': red, '$.initializing_shards': '[1-9]\d*'}}

rules:
  # The security plugin of OpenSearch has not loaded its index, and lets nothing through.
  - name: elasticsearch-security-starting
    safe_to_resend: true
    response: {status: 503, message: security not initialized}

  # These work in batches. Whatever stops a later batch is reported as if it had stopped the call, even a
  # plain 429 or "no master". Only a task that runs in the background is known not to have begun.
  - name: elasticsearch-partly-done
    request: &in-batches
      path: '/_(reindex|(update|delete)_by_query)/?$'
      not: {query: '(^|&)wait_for_completion=false'}
    response: &stopped {status: [429, 5xx]}

  - name: elasticsearch-partly-done-once
    action: pass
    request: *in-batches
    response: *stopped

  # A 408 here means that wait_for_status was not met in the time the caller chose.
  - name: elasticsearch-health-timeout
    action: pass
    request: {path: '/_cluster/health(/|$)'}
    response: {status: 408}

  - name: elasticsearch-breaker-permanent
    action: pass
    response:
      status: [429, 503]
      json: {'$..durability': 'PERMANENT'}

  # Block 12 is a 429, but it lifts only when someone frees disk space.
  - name: elasticsearch-disk-full
    action: pass
    response:
      status: 429
      body: 'blocked by: \[TOO_MANY_REQUESTS/12/'

  # Some versions send this as a 503. The same query always fails.
  - name: elasticsearch-too-many-buckets
    action: pass
    response:
      status: 503
      json: {'$.error..type': 'too_many_buckets_exception'}

  # The cluster is starting or has no master, and blocks the request before running it.
  - name: elasticsearch-cluster-blocked
    safe_to_resend: true
    response:
      status: 503
      json:
        '$.error.type': 'cluster_block_exception'
        '$.error.reason': '.*blocked by: \[SERVICE_UNAVAILABLE/[12]/.*'

  - name: elasticsearch-snapshot-running
    safe_to_resend: true
    response:
      status: [400, 503]
      json: {'$.error.type': 'snapshot_in_progress_exception|concurrent_snapshot_execution_exception'}
      not: {message: already}

  # The document changed between the update's own read and its write. The caller named no version.
  - name: elasticsearch-update-raced
    safe_to_resend: true
    request:
      method: POST
      path: '/_update/[^/]+$'
      not: [{query: '(^|&)(if_seq_no|version)='}, {body: '"if_seq_no"'}]
    response:
      status: 409
      json: {'$.error.type': version_conflict_engine_exception}

  # A node left in the middle of the request.
  - name: elasticsearch-node-lost
    response:
      status: 500
      json:
        '$.error..type': '(node_(closed|disconnected|not_connected)|connect_transport|receive_timeout_transport|not_master|failed_to_commit_cluster_state)_exception'

routes:
  # Each call advances the cursor, so a repeat would skip a page.
  - name: elasticsearch-scroll
    request: {method: [GET, POST], path: '/_search/scroll(/|$)'}
    idempotent: false

  - name: elasticsearch-post-read
    request:
      method: POST
      path:
        - '^(/[^/]+)?/_(m?search(/template)?|count|mget|field_caps|analyze|validate/query|explain/[^/]+|eql/search|query)/?$'
        - '^(/[^/]+)?/_(m?termvectors(/[^/]+)?|terms_enum|rank_eval|search_shards|refresh|flush)/?$'
        - '^/_(render/template|cluster/allocation/explain|ingest/pipeline/([^/]+/)?_simulate|security/user/_has_privileges)/?$'
    idempotent: true

  # A bulk request may generate ids, a repeated create conflicts with itself, and the others make a key or
  # run a watch each time.
  - name: elasticsearch-bulk-or-create
    request: {method: PUT, path: '/_(bulk|create|execute)(/|$)|^/_security/(api_key|service/)'}
    idempotent: false

  - name: elasticsearch-conditional-write
    request: {method: [PUT, DELETE], query: '(^|&)(if_seq_no=|version=|op_type=create)'}
    idempotent: false

  # An index, a document with an id, or a named setting.
  - name: elasticsearch-replacing-put
    request:
      method: PUT
      path:
        - '^/[^/_][^/]*/?$|/_doc/[^/]+$'
        - '/_(mappings?|settings|alias(es)?|(index_|component_)?template|data_stream|scripts)(/|$)'
        - '^/_(cluster/settings|ingest/pipeline/|[is]lm/policy/|security/(role|role_mapping|user)/|snapshot/[^/]+/?$|plugins/_security/api/)'
    idempotent_methods: true

  - name: elasticsearch-delete
    request: {method: DELETE}
    idempotent_methods: true

  # How one watches or repairs a cluster that is not ready.
  - name: elasticsearch-cluster-admin
    request: {path: '^/_(cluster|cat|nodes)(/|$)'}
    gate: false
