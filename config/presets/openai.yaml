# The OpenAI API.
#
# The SDK resends every 5xx and sends no idempotency key. abide resends a POST only if it was
# refused or stores nothing. In an event stream, only the first event can be an error
# that abide sees.
#
# The x-ratelimit-reset-* headers are not used: they give the time to a full refill, which is
# longer than the wait needed.
#
# Sources:
#   openai 3.76.1 (PyPI): openai/_base_client.py, openai/types/beta/session_turn_error.py
#   alexrudall/ruby-openai issue 501, Aider-AI/aider issue 1880
# Not checked against a source: openai-input-not-ready.
# Nor were the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: OpenAI rate limits and overload, without retrying a spent quota.
deadline: 4m # the Node SDK waits about 300 s, the Python SDK 600 s
client_timeout: 5m
error_members: {error: {message: '{{message}}', type: proxy_error}}

hosts: [api.openai.com, '*.api.openai.com', '*.openai.azure.com']
env:
  - {name: OPENAI_BASE_URL}
  - {name: OPENAI_API_BASE}
  - {name: AZURE_OPENAI_ENDPOINT}

recognize:
  # A gateway, or a server that copies the API.
  - request: {method: POST, path: '/(chat/completions|v1/(completions|embeddings|responses))$'}

rules:
  - name: openai-should-not-retry
    action: pass
    response:
      headers: {x-should-retry: 'false'}

  - name: openai-quota-spent
    action: pass
    response:
      status: 429
      body:
        - '"(code|type)"\s*:\s*"(insufficient_quota|billing_\w+|credit_balance_exhausted|access_terminated|\w*(usage|spend)_limit_(exceeded|reached)|session_budget_exceeded)"'
        - '"message"\s*:\s*"(You exceeded your current quota|Rate limit reached [^"]* per (day|month)\b|Rate limit reached [^"]*Limit:? 0\b[^.])'
        - '\b[RT]PD\b' # a limit by the day, from a service that copies the API

  # One request larger than the whole allowance has the same code as a rate limit.
  - name: openai-request-too-large
    action: pass
    response:
      status: 429
      json: {'$.error.message': '(?s)Request too large.*'}

  # Any other 429 is left to `general`, which knows how gateways word a spent quota, and to the standard rule.
  - name: openai-rate-limit
    safe_to_resend: true
    response:
      status: 429
      body: 'try again in \d|"rate_limit_exceeded"|Rate limit reached'
      not: {message: [daily, weekly, monthly, per day, per-day, usage limit]}
    delay: {body: 'try again in ((?:[\d.]+(?:ms|s|m|h))+|[\d.]+ (?:second|minute|hour|day)s?)\b', format: duration}

  - name: openai-overloaded
    safe_to_resend: true
    response:
      status: 503
      body:
        - '"code"\s*:\s*"(server_(is_)?overloaded|slow_down)"'
        - '(?i)"message"\s*:\s*"((the|that|our) \w+ (is|are) (currently )?overloaded|slow down)'

  # A stream that opens with an error has produced nothing.
  - name: openai-overloaded-event
    safe_to_resend: true
    response:
      first_event: '(?m)^data: ?\{[^{}]*"error"[^{}]*\{?[^{}]*"(code|type)"\s*:\s*"(server_(is_)?overloaded|slow_down|service_unavailable_error)"'

  # Another request holds the conversation.
  - name: openai-conversation-locked
    safe_to_resend: true
    deadline: 1m
    response: {status: [400, 409], code: conversation_locked}

  # The input was not fetched or not processed yet, so the model did not run. A dead link reads the same.
  - name: openai-input-not-ready
    safe_to_resend: true
    deadline: 30s
    response:
      status: [400, 409]
      message: [timeout while downloading, is still being processed]

  # A refusal that the server marks as worth repeating, such as a 409 lock timeout.
  - name: openai-should-retry
    safe_to_resend: true
    response:
      status: [400-407, 409-499]
      headers: {x-should-retry: 'true'}

  # A gateway also gives an error of its own for a request or a model that will never work.
  - name: openai-gateway-failed
    safe_to_resend: true
    deadline: 4s
    request:
      method: POST
      path: '/completions$'
      not: [{host: '(^|\.)openai(\.azure)?\.com$'}, &stored {body: '"store"\s*:\s*true'}]
    response:
      status: [500, 502, 503]
      not:
        - {json: {'$.error.type': invalid_request_error}}
        - {status: 500, json: {'$.error.type': server_error}} # OpenAI's own, passed on
        - {status: [502, 503], not: {body: '"error"\s*:'}} # a load balancer's page
        - {message: [overloaded, temporar, try again, retry, loading, starting, busy, capacity]}

  # A failed completion leaves nothing behind, unless it asked to be stored. After a 504 it may still be
  # running, and be billed. /responses is left out: it stores its result and can call tools.
  - name: openai-completion-failed
    safe_to_resend: true
    deadline: 1m
    request:
      method: POST
      path: '/completions$'
      not: *stored
    response:
      status: [500, 502, 503]
      not: {json: {'$.error.type': 'invalid_request_error'}}

  - name: openai-server-error
    deadline: 1m
    response:
      status: [500, 520-524]
      not: {json: {'$.error.type': 'invalid_request_error'}}

routes:
  - name: openai-post-read
    request: {method: POST, path: '/(embeddings|moderations|responses/input_tokens|vector_stores/[^/]+/search)$'}
    idempotent: true

  - name: openai-delete
    request: {method: DELETE, path: '/(files|models|assistants|threads|vector_stores|responses|conversations)/'}
    idempotent_methods: true
