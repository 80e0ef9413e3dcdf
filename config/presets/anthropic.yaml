# The Anthropic API.
#
# The SDK resends every 5xx and sends no idempotency key. abide resends a POST only if it was
# refused or stores nothing. In an event stream, only the first event can be an error
# that abide sees.
#
# The anthropic-ratelimit-*-reset headers are not used: they give the time to a full refill, which
# is longer than the wait needed. An ordinary 429 is left to the standard rule and Retry-After.
#
# Sources:
#   anthropic 2.25.0 (PyPI): anthropic/_base_client.py, anthropic/types/shared/error_type.py
#   anthropics/claude-code issue 42616, can1357/oh-my-pi pull request 5418
# Not checked against a source: the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: Anthropic overload (529) and rate limits, without retrying a spend limit.
deadline: 4m # the Python SDK waits 600 s
client_timeout: 10m
error_members: {error: {message: '{{message}}', type: api_error}}

hosts: api.anthropic.com
env:
  - {name: ANTHROPIC_BASE_URL}

recognize:
  - {request: {headers: {anthropic-version: '.+'}}, scope: request}
  - request: {method: POST, path: '/v1/messages$'}
    response: {json: {$.type: error, $.error.type: '\w+_error'}}

rules:
  - name: anthropic-should-not-retry
    action: pass
    response:
      headers: {x-should-retry: 'false'}

  # Typed as rate_limit_error, but these last until a cap is raised or the period ends.
  - name: anthropic-quota-spent
    action: pass
    response:
      status: 429
      body: '(?i)spend[ _]limit|rate limit of 0 |(reached|exceed) your [\w\x27 ]*usage limit|extra usage is required|credit balance|"billing_error"|\bper (day|month)\b|\b(daily|weekly|monthly) (\w+ )?limit'

  - name: anthropic-overloaded
    safe_to_resend: true
    response: {status: 529}

  # The same, as a gateway passes it on.
  - name: anthropic-overloaded-error
    safe_to_resend: true
    response: {status: [500, 503], code: overloaded_error}

  # A stream that opens with an error has produced nothing.
  - name: anthropic-overloaded-event
    safe_to_resend: true
    response:
      first_event: '(?m)^data: ?\{\s*"type"\s*:\s*"error"\s*,\s*"error"\s*:\s*\{[^{}]*"type"\s*:\s*"overloaded_error"'

  # A refusal that the server marks as worth repeating, such as a 409 lock timeout.
  - name: anthropic-should-retry
    safe_to_resend: true
    response:
      status: [400-407, 409-499]
      headers: {x-should-retry: 'true'}

  # A failed message leaves nothing behind, unless it could call an MCP server or reuse a container.
  # After a 504 it may still be running, and be billed.
  - name: anthropic-message-failed
    safe_to_resend: true
    deadline: 1m
    request:
      method: POST
      path: '/v1/(messages|complete)$'
      not: {body: '"(mcp_servers|container)"\s*:\s*[\[{"]'}
    response: {status: [500, 502, 503]}

  - name: anthropic-server-error
    deadline: 1m
    response: {status: [500, 520-524]}

routes:
  - name: anthropic-count-tokens
    request: {method: POST, path: '/v1/messages/count_tokens$'}
    idempotent: true

  - name: anthropic-delete
    request: {method: DELETE, path: '/v1/(files|messages/batches)/'}
    idempotent_methods: true
