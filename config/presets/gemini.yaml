# The Gemini API.
#
# Every 429 says "check your plan and billing details", even one that clears in seconds. The id of the
# quota, among the details, tells them apart.
#
# Sources:
#   google-gemini/gemini-cli: packages/core/src/utils/googleQuotaErrors.ts
# Not checked against a source: the billing phrases.
# Nor were the signs in `recognize`.
description: Gemini overload and rate limits by the minute, without retrying a daily quota.
deadline: 4m # the SDKs set no timeout
error_members: {error: {code: '{{status}}', message: '{{message}}'}}

hosts: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com]
env:
  - {name: GOOGLE_GEMINI_BASE_URL}

recognize:
  - request: {method: POST, path: '/models/[^/]+(:|%3A)(generateContent|streamGenerateContent|countTokens|embedContent)$'}

rules:
  # A limit of 0 means that the plan does not include the model.
  - name: gemini-quota-spent
    action: pass
    response:
      status: 429
      body:
        - '"(quotaId|quota_limit)"\s*:\s*"[^"]*(PerDay|Daily)'
        - '"reason"\s*:\s*"(QUOTA_EXHAUSTED|INSUFFICIENT_\w*CREDITS\w*)"'
        - '\blimit: 0\b[^.]|"quota(Value|_limit_value)"\s*:\s*"0"'
        - '(?i)\bper day\b|spend(ing)? cap|credits are depleted'

  - name: gemini-rate-limit
    safe_to_resend: true
    response: {status: 429}
    delay:
      - {body: '"retryDelay"\s*:\s*"([\d.]+s)"', format: duration}
      - {body: 'Please retry in ([\d.]+m?s)', format: duration}

  - name: gemini-overloaded
    safe_to_resend: true
    response:
      status: 503
      message: [is overloaded, experiencing high demand, no capacity available]

  # A stream that opens with an error has produced nothing.
  - name: gemini-overloaded-event
    safe_to_resend: true
    response:
      first_event: '(?m)^data: ?\{\s*"error"\s*:\s*\{[^{}]*("code"\s*:\s*503\b|"status"\s*:\s*"UNAVAILABLE")'

  # A failed generation leaves nothing behind. After a 504 it may still be running, and be billed.
  - name: gemini-generation-failed
    safe_to_resend: true
    deadline: 1m
    request: {method: POST, path: '(:|%3A)(generateContent|streamGenerateContent|predict)$|/chat/completions$'}
    response: {status: [499, 500, 502, 503]}

  # An upload is processed for a while before it can be used. One that failed reads the same.
  - name: gemini-file-processing
    safe_to_resend: true
    after_write: {within: 2m, unseen: 4s}
    response: {status: 400, message: is not in an ACTIVE state}

  - name: gemini-server-error
    deadline: 1m
    response: {status: 500}

routes:
  - name: gemini-post-read
    request: {method: POST, path: '(:|%3A)(countTokens|embedContent|batchEmbedContents)$|/embeddings$'}
    idempotent: true
