# Amazon Web Services. SigV4 signs the Host header, so reach real AWS through the forward proxy.
#
# The error code is in <Code> (query, EC2 and S3 XML), in "__type" with or without a namespace (JSON
# and CBOR), in a leading "code" (Glacier), or only in X-Amzn-ErrorType (REST JSON).
#
# Sources:
#   botocore 1.45.8 (PyPI): botocore/retries/standard.py, retries/special.py, data/_retry.json,
#     handlers.py, parsers.py
#   aws/aws-sdk-go-v2: aws/retry/standard.go
#   hashicorp/terraform-provider-aws: internal/conns/config.go, internal/service/lambda/function.go,
#     pull requests 6079 and 12436
# Not checked against a source: the quota wordings, most of those in aws-busy, and those in
# aws-iam-propagation other than for a policy principal, an instance profile and a Lambda role.
description: AWS throttling in every protocol, IAM propagation, and S3 errors inside a 200.
deadline: 50s # boto3 and the CLI resend after 60 s, POSTs included
client_timeout: 60s

rules:
  # SES and Bedrock report a daily quota with a throttling code.
  - name: aws-quota-spent
    action: pass
    response:
      status: [400, 429]
      body:
        - '(?i)(<Message>|"message"\s*:\s*")(daily [\w ]*(quota|limit)|too many \w+ per day)'
        - '"__type"\s*:\s*"([^"]*#)?ServiceQuotaExceededException'

  # The SDKs take every LimitExceededException for throttling, but most are quotas on resources.
  # Only one that speaks of a rate or of concurrency clears by itself.
  - name: aws-rate-limit-exceeded
    safe_to_resend: true
    response:
      json: {'$.__type': '(.*#)?LimitExceededException'}
      body: '(?i)rate exceeded|rate limit|too many requests|simultaneous|concurrent'

  # A quota under a 429, such as an API Gateway usage plan's.
  - name: aws-limit-reached
    action: pass
    response:
      status: 429
      headers: {X-Amzn-ErrorType: '([^:]*#)?(Limit|ServiceQuota)ExceededException(:.*)?'}
      not: {body: '(?i)rate exceeded|rate limit|too many requests|simultaneous|concurrent'}

  - name: aws-throttling
    safe_to_resend: true
    response:
      body:
        - '(?s)(\A\s*<.*<Code>|"__type"\s*:\s*"([^"]*#)?|\A\s*\{\s*"[cC]ode"\s*:\s*")(Throttling(Exception)?|(Request|EC2)?ThrottledException|RequestThrottled|TooManyRequestsException|ProvisionedThroughputExceededException|(Request|Bandwidth)LimitExceeded|SlowDown)[<":]'
        # CBOR: a map, the key, and the head of a text string.
        - '(?s)\A[\xa1-\xbf].*\x66__type([\x60-\x77]|\x78.)([\w.]*#)?(Throttling|TooManyRequests|ProvisionedThroughputExceeded)Exception'
    delay: {header: x-amz-retry-after, format: milliseconds}

  - name: aws-throttling-header
    safe_to_resend: true
    response:
      headers:
        X-Amzn-ErrorType: '([^:]*#)?(Throttling(Exception)?|(Request|EC2)?ThrottledException|RequestThrottled|TooManyRequestsException|ProvisionedThroughputExceededException|(Request|Bandwidth)LimitExceeded|SlowDown)(:.*)?'
    delay: {header: x-amz-retry-after, format: milliseconds}

  # Refused because another change is under way, or because STS could not reach the identity provider.
  - name: aws-busy
    safe_to_resend: true
    response:
      status: [400, 409]
      body:
        - '(?s)(\A\s*<.*<Code>|"__type"\s*:\s*"([^"]*#)?)(PriorRequestNotComplete|OperationAborted|OperationInProgressException|ConcurrentMutationLimitExceeded|ConcurrentModification|TooManyUpdates|(TransactionInProgress|TransactionConflict|ReplicatedWriteConflict)Exception|IDPCommunicationError)[<":]'
        # Lambda, API Gateway, Organizations and EC2 use codes that are permanent with other messages.
        - '(<Message>|"[mM]essage"\s*:\s*")(The operation cannot be performed at this time\. (An update is in progress|The (function|resource) [^"]*state: (\x27)?Pending)|Unable to complete operation due to concurrent modification|AWS Organizations can[^"]*conflicts with another attempt|(The )?maximum number of mutating objects has been reached)'

  # The same from EventBridge and Identity Center. Other services use these codes for permanent errors.
  - name: aws-concurrent-change
    safe_to_resend: true
    request:
      headers: {X-Amz-Target: 'AWSEvents\.\w+|SWBExternalService\.(At|De)tachManagedPolicy\w+'}
    response:
      status: 400
      json: {'$.__type': '(.*#)?(ConcurrentModification|Conflict)Exception'}

  # A model call stores nothing.
  - name: aws-model-unavailable
    safe_to_resend: true
    request: {method: POST, path: '^/model/.+/(converse|invoke)[\w-]*$'}
    response: {status: 503}

  # A new role or profile takes some seconds to reach other services. A typo looks the same, hence
  # the deadline.
  - name: aws-iam-propagation
    safe_to_resend: true
    deadline: 30s
    response:
      status: 400
      body:
        - '(<Message>|"[mM]essage"\s*:\s*")(Invalid principal in policy|Policy contains a statement with one or more invalid principals|The role defined for the function cannot be assumed by Lambda|The provided execution role does not have permissions|Lambda was unable to configure access to your environment variables because the KMS key is invalid for CreateGrant|ECS was unable to assume the role|Firehose is unable to assume role)'
        - '<Code>(InvalidParameterValue|ValidationError)</Code>\s*<Message>[^<]*(Invalid IAM Instance Profile|Invalid IamInstanceProfile| has no associated IAM Roles)'

  # S3 commits to a 200 before it assembles or copies an object, and reports failure in the body.
  - name: aws-s3-complete-upload
    safe_to_resend: true
    request: {method: POST, query: '(^|&)uploadId='}
    response:
      status: 200
      body: '\A\s*(<\?xml[^>]*>\s*)?<Error>\s*<Code>(InternalError|SlowDown|ServiceUnavailable)<'

  - name: aws-s3-copy
    safe_to_resend: true
    request:
      method: PUT
      headers: {x-amz-copy-source: '.+'}
    response:
      status: 200
      body: '\A\s*(<\?xml[^>]*>\s*)?<Error>\s*<Code>(InternalError|SlowDown|ServiceUnavailable)<'

  # The caller does better to try another zone or instance type.
  - name: aws-no-capacity
    action: pass
    response:
      status: 500
      body: '<Code>Insufficient\w*Capacity<'

  # The SDKs resend any method after these last two. A write may have landed, so abide does not.
  - name: aws-request-timeout
    response:
      status: 400
      body: '(?s)(\A\s*<.*<Code>|"__type"\s*:\s*"([^"]*#)?)RequestTimeout(Exception)?[<":]'

  - name: aws-server-error
    response: {status: [500, 502-504]}
    delay: {header: x-amz-retry-after, format: milliseconds}

routes:
  # Named like reads, but Cognito sends a code, spends a refresh token or makes an identity.
  - name: aws-get-with-effect
    request:
      method: POST
      headers: {X-Amz-Target: 'AWSCognito\w*\.Get(UserAttributeVerificationCode|TokensFromRefreshToken|Id)'}
    idempotent: false

  # The JSON and query protocols send everything as a POST, and name the operation elsewhere.
  - name: aws-json-read
    request:
      method: POST
      headers: {X-Amz-Target: '.*\.((Describe|List|Get|BatchGet|TransactGet)[A-Z]\w*|Query|Scan)'}
    idempotent: true

  - name: aws-query-read
    request:
      method: POST
      headers: {Content-Type: 'application/x-www-form-urlencoded.*'}
      body: '(\A|&)Action=(Describe|List|Get)[A-Z]'
    idempotent: true

  # The SDKs fill the token in, and a repeat returns the first reservation.
  - name: aws-client-token
    request:
      method: POST
      headers: {Content-Type: 'application/x-www-form-urlencoded.*'}
      body: '\AAction=RunInstances&(.*&)?ClientToken=[^&]'
    idempotent: true

  # The query protocol also accepts a write as a GET.
  - name: aws-query-get-write
    request:
      method: GET
      query: '(^|&)Action='
      not: {query: '(^|&)Action=(Describe|List|Get)[A-Z]'}
    idempotent: false
