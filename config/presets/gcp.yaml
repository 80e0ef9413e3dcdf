# Google Cloud JSON APIs.
#
# The older format has error.errors[].reason, in camel case. The newer has error.status and
# error.details[].reason, in capitals. '$..reason' selects both.
#
# A stale etag or fingerprint (409 ABORTED, 412) is handed over: the caller has to read again.
#
# Sources:
#   hashicorp/terraform-provider-google: google/transport/error_retry_predicates.go
#   google-api-python-client (PyPI): googleapiclient/http.py
#   hashicorp/terraform-provider-google issue 3650, rancher/gke-operator pull request 509
# Not checked against a source: RetryInfo's retryDelay and the spellings of spent quotas.
description: Google Cloud rate limits (403s included), operations in progress and unready resources.
deadline: 50s # google-api-python-client waits 60 s
client_timeout: 60s

rules:
  # A daily limit carries the same reason as a per-minute one. A limit of 0 never refills.
  - name: gcp-quota-spent
    action: pass
    response:
      status: [403, 429]
      body: '\bper (day|month)\b|\bspend(ing)? cap\b|credits are depleted|Per(Day|Month)|_per_day|"dailyLimitExceeded|\blimit: 0\b|"quota_limit_value"\s*:\s*"0"'

  # A quota on how many resources may exist.
  - name: gcp-resource-quota
    action: pass
    response:
      status: 429
      body: '"reason"\s*:\s*"(quotaExceeded|(RESOURCE_)?QUOTA_EXCEEDED)"|"message"\s*:\s*"(Maximum number of |The following quota metrics exceed quota limits)'
      not: {body: '(?i)per.?(minute|second)|RATE_LIMIT_EXCEEDED'}

  # Compute Engine, BigQuery and others throttle with a 403.
  - name: gcp-rate-limit
    safe_to_resend: true
    response:
      status: 403
      body:
        - '"reason"\s*:\s*"(rateLimitExceeded|userRateLimitExceeded|RATE_LIMIT_EXCEEDED)"'
        - '"message"\s*:\s*"(Quota exceeded for quota [^"]* per (minute|second|100 seconds)|Exceeded rate limits)'
    delay: {body: '"retryDelay"\s*:\s*"([\d.]+s)"', format: duration}

  - name: gcp-throttled
    safe_to_resend: true
    response: {status: 429}
    delay: {body: '"retryDelay"\s*:\s*"([\d.]+s)"', format: duration}

  - name: gcp-operation-in-progress
    safe_to_resend: true
    response:
      status: [400, 409]
      json: {'$..reason': 'operationInProgress|resourceNotReady'}

  # The same, from APIs that say so only in the message. [^\x27"]* stops at a quoted name.
  - name: gcp-resource-busy
    safe_to_resend: true
    response:
      status: [400, 409]
      json:
        '$.error.message': '(?is)[^\x27"]*(operation (is|was) already in progress|there is a (peering|route) operation in progress|another activation or deactivation is in progress|resource is locked by another operation|unable to queue the operation|too many concurrent edits|parent resource not in ready state|cluster is running incompatible operation|operation \S+ is currently \w+ing ).*'
      not: {json: {'$.error.status': 'ALREADY_EXISTS'}}

  # Something just created is not usable yet. A typo can look the same, hence the deadline.
  - name: gcp-propagation
    safe_to_resend: true
    deadline: 30s
    response:
      status: [400, 404]
      json:
        '$.error.message': '(?is)[^\x27"]*(unable to retrieve P4SA|dataset not initialized|state is: PENDING_GENERATION|please retry this operation).*'

  - name: gcp-service-account-propagation
    safe_to_resend: true
    deadline: 20s
    request: {method: [POST, PUT], path: '(setIamPolicy|/iam)$'}
    response:
      status: 400
      json: {'$.error.message': 'Service account \S+ does not exist\.?'}

  # Firestore rolled the change back, and the caller holds no transaction to restart.
  - name: gcp-index-contention
    safe_to_resend: true
    request: {path: '/collectionGroups/[^/]+/(indexes|fields)'}
    response:
      status: 409
      body: 'cross-transaction contention|Please retry, underlying data changed'

  # A model call stores nothing.
  - name: gcp-model-unavailable
    safe_to_resend: true
    request: {method: POST, path: ':(streamG|g)enerateContent$'}
    response: {status: 503}

  - name: gcp-server-error
    response: {status: 500}

routes:
  # If the first attempt landed, the second fails its precondition.
  - name: gcp-conditional-write
    request: {method: [PUT, DELETE], query: '(^|&)(if(Metag|G)eneration(Not)?Match|etag)='}
    idempotent: false

  - name: gcp-conditional-body
    request:
      method: PUT
      headers: {Content-Type: 'application/json.*'}
      body: '"(etag|fingerprint)"\s*:\s*"[^"]'
    idempotent: false

  - name: gcp-post-read
    request: {method: POST, path: '[:/](getIamPolicy|testIamPermissions)$'}
    idempotent: true
