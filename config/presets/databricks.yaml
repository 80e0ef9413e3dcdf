# Databricks workspace and account APIs.
#
# An error comes in one of five shapes: {"error_code", "message"}, API 1.2's {"error"}, SCIM's
# {"detail"}, plain "CODE: text", or HTML with <pre>. So most rules search the raw body. The prefix
# (\A|[^\\]"|[\s>]) accepts a phrase that starts a string or a word, and rejects one that directly
# follows a quote, bracket or slash, as a name echoed in a permanent error does.
#
# Sources:
#   databricks/databricks-sdk-go: apierr/error_overrides.go, apierr/errors.go, common/environment/
#   databricks-sdk 0.178.0 (PyPI): databricks/sdk/_base_client.py, databricks/sdk/service/jobs.py
#   databricks/terraform-provider-databricks: clusters/resource_cluster.go, exporter/util.go, and
#     issues 1529, 4267 and 5070
# Not checked against a source: "currently being updated", databricks-role-propagation and
# databricks-cluster-starting.
# Nor were the wording of errors just after a write.
description: Databricks workspaces that are still provisioning, starting clusters and rate limits.
deadline: 50s # both SDKs abandon a request after 60 s
client_timeout: 60s

hosts:
  - '*.cloud.databricks.com'
  - '*.cloud.databricks.us'
  - '*.gcp.databricks.com'
  - '*.azuredatabricks.net'
  - '*.databricks.azure.us'
  - '*.databricks.azure.cn'
env:
  - {name: DATABRICKS_HOST, ignore_path: true}

# What answers here is a customer's own model or web app.
except:
  - path: '^/serving-endpoints/.+/invocations$|^/driver-proxy(-api)?/'

# This call fails, on and off, until a new workspace has its worker environment.
readiness:
  passes: 5
  probes:
    - path: /api/2.0/clusters/list-node-types
      headers:
        Authorization: Bearer ${DATABRICKS_TOKEN}
      blocked_on: {status: 401}

rules:
  - name: databricks-quota-spent
    action: pass
    response:
      status: 429
      body: '\bQUOTA_EXCEEDED\b|(?i:\b(daily|monthly) (\w+ )?(limit|quota)|\bper (day|month)\b)'

  # AWS has not spread a new role or its policy yet. A wrong one reads the same.
  - name: databricks-role-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: [POST, PATCH], path: '/(credentials|storage-credentials|external-locations|instance-profiles)(/|$)'}
    response:
      status: [400, 403]
      message: [failed credential validation checks, non self-assuming, verification of the instance profile failed, IAM role does not have]

  # A new cluster, job, group or principal has not reached every service.
  - name: databricks-just-created
    safe_to_resend: true
    after_write: {within: 20s, same_host: true}
    request: {not: [{method: DELETE}, {path: '/(permanent-)?delete$|/get-status$'}]}
    response:
      status: [400, 404]
      message: [does not exist, not found, could not find]

  # These codes settle the matter, whatever the message quotes.
  - name: databricks-permanent
    action: pass
    response:
      status: [400-404, 409]
      json:
        '$.error_code': '(RESOURCE_)?ALREADY_EXISTS|RESOURCE_DOES_NOT_EXIST|PERMISSION_DENIED|UNAUTHENTICATED|MALFORMED_REQUEST'
      not: {body: 'WorkerEnvId\('}

  # A new workspace refuses calls, on and off, until its worker environment exists.
  - name: databricks-worker-environment
    safe_to_resend: true
    response:
      body:
        - '(\A|[^\\]"|[\s>])([\w.]*UnknownWorkerEnvironmentException|Unknown worker environment|There is no worker environment with id|worker env [^"]* not found)'
        - ' does not have any associated worker environments([^\x27\\)`]|\\n|\z)'

  - name: databricks-cluster-not-ready
    safe_to_resend: true
    response:
      body: '(\A|[^\\]"|[\s>])[\w.$]*ClusterNotReadyException'

  # Throttling under another status: SCIM reports it as a 500.
  - name: databricks-request-limit
    throttling: true
    safe_to_resend: true
    response:
      body: '(\A|[^\\]"|[\s>])(REQUEST_LIMIT_EXCEEDED|RPC token bucket limit has been exceeded)'

  # The caller was not identified, so nothing ran. The status is assumed.
  - name: databricks-authentication-unavailable
    safe_to_resend: true
    response:
      status: 503
      body: '(\A[A-Z_]+: |"(message|error|detail)"\s*:\s*")Authentication is temporarily unavailable'

  # A cluster cannot be edited while it starts or resizes. Elsewhere this code is permanent.
  - name: databricks-cluster-busy
    safe_to_resend: true
    request: {method: POST, path: '/api/2\.\d/clusters/edit$'}
    response:
      status: [400, 409]
      json: {'$.error_code': 'INVALID_STATE'}

  - name: databricks-cluster-starting
    safe_to_resend: true
    request: {not: {path: '/clusters/(start|restart)$'}}
    response:
      status: 400
      message: [is in unexpected state Pending, is in unexpected state Restarting, is in unexpected state Resizing]

  # The loser of a race was refused or rolled back. With an etag, the caller must read again.
  - name: databricks-concurrent-change
    safe_to_resend: true
    response:
      status: [400, 409]
      message:
        - aborted due to concurrent modification
        - a concurrent request*is already in progress
        - another operation is in progress
        - is currently being updated
        - served entities are currently being updated
      not: {message: etag}

  # One transaction was rolled back, but a call may be made of several.
  - name: databricks-deadlock
    response:
      status: [400, 409, 500]
      message: [deadlock found when trying to get lock, aborted due to concurrent modification]

  # The SDKs resend any method on these. The call may have run, so abide resends only idempotent ones.
  - name: databricks-backend-failure
    response:
      status: 5xx
      body: '(\A|[^\\]"|[\s>])(Timed out after |deadline exceeded|Operation timed out|Unexpected error|Error handling request|Please try again later or try a faster operation)'

  # The same failures under a 400, where they count only at the start of the message.
  - name: databricks-backend-failure-400
    response:
      status: 400
      body: '(\A[A-Z_]+: |"(message|error|detail)"\s*:\s*"|<pre>\s*)(Timed out after |(context )?deadline exceeded|Operation timed out|Unexpected error|Error handling request)'

routes:
  # An SDK's constructor fetches this, and would block behind a closed gate.
  - name: databricks-discovery
    request: {method: GET, path: '^/\.well-known/databricks-config$'}
    gate: false

  # A repeat with the same token returns the first run or cluster. jobs/create takes no token.
  - name: databricks-idempotency-token
    request:
      method: POST
      path: '/api/2\.\d/(jobs/run-now|jobs/runs/submit|clusters/create)$'
      body: '"idempotency_token"\s*:\s*"[^"]'
      # A job's own parameter or tag of that name is no token.
      not: {body: '"\w*(params|parameters|tags|conf|vars)"\s*:\s*\{([^{}"]|"([^"\\]|\\.)*")*"idempotency_token"'}
    idempotent: true

  - name: databricks-post-read
    request:
      method: POST
      path:
        - '/api/2\.\d/(clusters/events|mlflow/(runs|experiments)/search)$'
        - '/api/2\.\d/vector-search/indexes/[^/]+/(query|scan)$'
    idempotent: true

  # Each of these replaces a whole object.
  - name: databricks-replacing-put
    request:
      method: PUT
      path:
        - '/api/2\.\d/(permissions|fs/(files|directories)|pipelines)/'
        - '/scim/v2/'
        - '/(metastore|permissionassignments/principals/[^/]+)$'
    idempotent_methods: true

  - name: databricks-delete
    request: {method: DELETE}
    idempotent_methods: true
