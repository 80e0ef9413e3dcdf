# Google Cloud JSON APIs.
#
# The older format has error.errors[].reason, in camel case. The newer has error.status and
# error.details[].reason, in capitals. `code` finds all three.
#
# A stale etag or fingerprint (409 ABORTED, 412) is handed over: the caller has to read again. So is
# a failure inside a long-running operation, and Cloud Run's 409 for a name that is taken.
#
# Sources:
#   hashicorp/terraform-provider-google (August 2026): google/transport/error_retry_predicates.go,
#     and where google/services/ applies each predicate; issues 3650 and 15579
#   google-api-python-client (PyPI): googleapiclient/http.py
#   googleapis/google-auth-library-python: google/oauth2/_client.py, which repeats a token request unchanged
#   rancher/gke-operator pull request 509
# Not checked against a source: RetryInfo's retryDelay, the spellings of spent quotas, BigQuery's
# reasons, the wording in gcp-busy-wording and gcp-agent-propagation, and the routes.
# Nor were which PUTs and DELETEs may be repeated, and the wording of errors just after a write.
description: Google Cloud rate limits (403s included), operations in progress and unready resources.
deadline: 50s # google-api-python-client waits 60 s
client_timeout: 60s
error_members: {error: {code: '{{status}}', message: '{{message}}'}}

hosts: '*.googleapis.com'
env:
  - {name: GOOGLE_BIG_QUERY_CUSTOM_ENDPOINT}
  - {name: GOOGLE_COMPUTE_CUSTOM_ENDPOINT}
  - {name: GOOGLE_CONTAINER_CUSTOM_ENDPOINT}
  - {name: GOOGLE_PUBSUB_CUSTOM_ENDPOINT}
  - {name: GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT}
  - {name: GOOGLE_SQL_CUSTOM_ENDPOINT}
  - {name: GOOGLE_STORAGE_CUSTOM_ENDPOINT}

# What answers here is a customer's own code: a function, a script, a deployed model or an agent.
except:
  - path: '/(functions|scripts|endpoints|reasoningEngines)/[^/]+(:|%3A)(call|run|\w*[pP]redict|explain|(streamQ|q)uery)$|/endpoints/[^/]+/invoke/'

rules:
  # ---- Quotas and throttling

  # A daily limit carries the same reason as a per-minute one. A limit of 0 never refills.
  - name: gcp-quota-spent
    action: pass
    response:
      status: [403, 429]
      body:
        - '\bper (day|month)\b|Per(Day|Month)|_per_day|"dailyLimitExceeded'
        - '\bspend(ing)? cap\b|credits are depleted'
        - '\blimit: 0\b|"quota_limit_value"\s*:\s*"0"'

  # A quota on how many resources may exist.
  - name: gcp-resource-quota
    action: pass
    response:
      status: 429
      errors:
        quotaExceeded: '*'
        '*QUOTA_EXCEEDED': '*'
        '429':
          - Maximum number of
          - The following quota metrics exceed quota limits
          - Quota limit * has been exceeded
          - Quota * exceeded. Limit
          - Insufficient * quota
          - quota exceeded for total allowable
      not: &refills
        - {body: '(?i)per.?(minute|second|100.?seconds)|RATE_LIMIT_EXCEEDED|rateLimitExceeded|concurrent.operations'}

  # In these APIs any other 429 is such a quota.
  - name: gcp-capacity-quota
    action: pass
    request: {host: '^(file|looker|managedidentities|vmwareengine)\.googleapis\.com$'}
    response: {status: 429, not: *refills}

  # Compute Engine, BigQuery and others throttle with a 403.
  - name: gcp-rate-limit
    throttling: true
    safe_to_resend: true
    response:
      status: [400, 403]
      errors:
        rateLimitExceeded: '*'
        userRateLimitExceeded: '*'
        jobRateLimitExceeded: '*'
        RATE_LIMIT_EXCEEDED: '*'
        CONCURRENT_OPERATIONS_QUOTA_EXCEEDED: '*'
        '403':
          - Quota exceeded for quota * per minute
          - Quota exceeded for quota * per second
          - Quota exceeded for quota * per 100 seconds
          - Exceeded rate limits
    delay: &retry-info {body: '"retryDelay"\s*:\s*"([\d.]+s)"', format: duration}

  - name: gcp-throttled
    safe_to_resend: true
    response: {status: 429}
    delay: *retry-info

  # ---- Another change is under way

  - name: gcp-operation-in-progress
    safe_to_resend: true
    response:
      status: [400, 409]
      code: [operationInProgress, resourceNotReady, RESOURCE_NOT_READY]

  # The same, from APIs that say so only in the message.
  - name: gcp-resource-busy
    safe_to_resend: true
    response:
      status: [400, 409]
      message:
        - operation is already in progress
        - operation was already in progress
        - There is a peering operation in progress
        - There is a route operation in progress
        - Another activation or deactivation is in progress
        - resource is locked by another operation
        - unable to queue the operation
        - sync mutate calls cannot be queued
        - too many concurrent edits
        - parent resource not in ready state
        - cluster is running incompatible operation
        - operation * is currently *ing
        - not yet ready for canceling
        - was edited during the operation
        - The resource * is not ready
      not: &permanent
        - {code: [ALREADY_EXISTS, alreadyExists, duplicate, instanceAlreadyExists]}
        - {message: [Invalid value, already exists, read-modify-write, etag, fingerprint]}

  # These codes say that the call was rejected. Without one, the answer is not Google's own.
  - name: gcp-busy-wording
    safe_to_resend: true
    response:
      status: [400, 409]
      code: ['400', '409', FAILED_PRECONDITION, ABORTED]
      message:
        - another operation
        - other operations
        - in progress
        - currently locked
        - concurrent operation
        - concurrent request
        - is being created
        - is being updated
        - is being modified
        - is currently being
        - is not ready
        - is not yet ready
        - could not serialize access
        - please try again later
        - try again in a few
        - wait and try again
      not:
        - {code: [ALREADY_EXISTS, alreadyExists, duplicate, instanceAlreadyExists]}
        - {message: [Invalid value, already exists, read-modify-write, etag, fingerprint]}
        # The write may have run.
        - {code: [backendError, internalError, badGateway]}
        - {message: [internal error, timed out, was saved, was accepted, was submitted, were created, partial]}
        - {message: [not in progress, no * in progress]}

  # In these APIs a 409 is a change that lost to another one and was rolled back.
  - name: gcp-lost-race
    safe_to_resend: true
    request:
      path:
        - '^/sql/v1' # Cloud SQL
        - '/databases/[^/]+/userCreds' # Firestore
        - '^/v[13]/projects/[^/]+/(alertPolicies|dashboards|groups|metricDescriptors|notificationChannels|services|uptimeCheckConfigs)(/|$)'
    response: {status: 409, not: *permanent}

  # The caller holds no transaction to restart.
  - name: gcp-index-contention
    safe_to_resend: true
    request: {path: ['/collectionGroups/[^/]+/(indexes|fields)', '^/v1/projects/[^/]+/indexes']}
    response:
      status: 409
      message: [cross-transaction contention, too much contention, 'Please retry, underlying data changed']

  # ---- Something new has not arrived everywhere yet. A typo reads the same, so most of these wait
  # long only for what was just written.

  - name: gcp-propagation
    safe_to_resend: true
    deadline: 30s
    response:
      status: [400, 403, 404]
      message:
        - unable to retrieve P4SA
        - dataset not initialized
        - PENDING_GENERATION
        - retry this operation
        - in RUNNING OR DRAINING state
        - External IP address network service is not active
        - encountered internal error*160009
      not: *permanent

  - name: gcp-not-visible-yet
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response:
      status: [400, 403, 404]
      message:
        - verification token could not be found
        - The action is not allowed on the Dataplex managed entry group
        - Entry `*@bigquery/entries/*` does not exist
        - Entry `*@dataplex/entries/*` does not exist
        - Permission 'orgpolicy.policy*' denied on resource*(or it may not exist)
      not: *permanent

  # Google makes a service's own account when its API is first used.
  - name: gcp-agent-propagation
    safe_to_resend: true
    deadline: 30s
    response:
      status: [400, 403]
      message:
        - it may take a few minutes before all necessary permissions are propagated
        - Permission denied while using the Eventarc Service Agent

  - name: gcp-service-account-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: [POST, PUT, PATCH]}
    response:
      status: 400
      message:
        - Service account * does not exist
        - gserviceaccount.com*does not exist
        - gserviceaccount.com*is invalid or non-existent
        - Identity Pool does not exist

  # IAM answers 403 or 404 for an account or a key that it has not heard of yet.
  - name: gcp-new-service-account
    safe_to_resend: true
    after_write: 1m
    request: {path: '/serviceAccounts/[^/]+', not: {method: DELETE}}
    response: {status: [403, 404]}

  - name: gcp-service-account-elsewhere
    after_write: {within: 1m, unseen: 4s}
    request: {method: GET}
    response:
      status: 403
      message: Permission 'iam.serviceAccounts.get' denied on resource (or it may not exist)

  - name: gcp-new-resource
    safe_to_resend: true
    after_write: 30s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [400, 403, 404]
      message: [not found, does not exist, or it may not exist]

  - name: gcp-new-resource-read
    after_write: {within: 30s, named_in: url}
    request: {method: GET}
    response: {status: [403, 404]}

  - name: gcp-permission-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      path:
        - '/transferConfigs(/|$)' # BigQuery Data Transfer
        - '/locations/[^/]+/channels(/|$)' # Eventarc
        - '/metricsScopes/' # Monitoring
    response:
      status: [400, 403]
      message: permission
      not: {code: SERVICE_DISABLED}

  # Service Networking refuses a good token until its own account has arrived.
  - name: gcp-peering-agent
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: [POST, PATCH], path: '^/v1/services/[^/]+/connections'}
    response: {status: 401, message: Request had invalid authentication credentials}

  # Something that was just deleted has not let go yet.
  - name: gcp-still-in-use
    after_delete: 30s
    request: {method: DELETE}
    response: {status: 400, code: resourceInUseByAnotherResource}

  # An operation that has begun shows that its API is enabled.
  - name: gcp-api-just-enabled
    deadline: 30s
    request: {method: GET, path: '/operations/'}
    response: {status: 403, message: has not been used in project}

  - name: gcp-api-disabled
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response: {status: 403, message: If you enabled this API recently}

  # ---- Failures

  # A model call stores nothing.
  - name: gcp-model-unavailable
    safe_to_resend: true
    request: {method: POST, path: ':(streamG|g)enerateContent$'}
    response: {status: [500, 503]}

  # BigQuery reports some failures of its own with a 400.
  - name: gcp-backend-error
    response: {status: 400, code: [backendError, internalError, badGateway]}

  - name: gcp-server-error
    response: {status: 500}
    delay: *retry-info

routes:
  # If the first attempt landed, the second fails its precondition.
  - name: gcp-conditional-write
    request: {method: [PUT, DELETE], query: '(^|&)(if(Metag|G)eneration(Not)?Match|etag)='}
    idempotent: false

  - name: gcp-conditional-header
    request: {method: [PUT, DELETE], headers: {x-goog-if-generation-match: '.+'}}
    idempotent: false

  - name: gcp-conditional-body
    request:
      method: PUT
      headers: {Content-Type: 'application/json.*'}
      body: '"(etag|fingerprint)"\s*:\s*"[^"]'
    idempotent: false

  - name: gcp-post-read
    request:
      method: POST
      path: |-
        (?x) [:/] (getIamPolicy|testIamPermissions) $
          | : (list|search|batchGet|countTokens|getAncestry|getOrgPolicy|getEffectiveOrgPolicy|encrypt|decrypt) $
          | /operations/[^/]+/wait $
          | ^/compute/ .* /(listManagedInstances|listInstances|listNetworkEndpoints|getHealth) $
      # An object can have any name.
      not: {path: '^(/upload)?/storage/'}
    idempotent: true

  # Google takes an assertion or a refresh token more than once. A code works only once.
  - name: gcp-token
    request:
      method: POST
      host: '^(oauth2|www)\.googleapis\.com$'
      path: '/token$'
      body: '(\A|&)grant_type=(refresh_token|[^&]*jwt-bearer)(&|\z)'
    idempotent: true

  # The server ignores a request whose id it has seen.
  - name: gcp-request-id
    request: {method: [POST, PATCH], query: '(^|&)requestId=[^&]'}
    idempotent: true

  # Cloud's PUTs replace a resource, an object, or a range of an upload. Some of Workspace's send mail.
  - name: gcp-replacing-put
    request:
      method: PUT
      path: '^(/resumable)?(/upload)?/(storage|compute|sql|bigquery|dns)/|^/v\d\w*/(projects|folders|organizations)/'
    idempotent_methods: true

  - name: gcp-xml-put
    request: {method: PUT, host: '(^|\.)storage(\.[\w-]+\.rep)?\.googleapis\.com$'}
    idempotent_methods: true

  - name: gcp-delete
    request: {method: DELETE}
    idempotent_methods: true
