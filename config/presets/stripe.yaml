# The Stripe API.
#
# The SDKs send an Idempotency-Key with every POST, which lets abide resend it. Without one, a POST is
# resent only if it was refused.
#
# Sources:
#   docs.stripe.com: connect/oauth-reference
#   stripe/stripe-go: stripe.go, error.go
# Not checked against a source: which PUTs and DELETEs may be repeated.
description: Stripe lock timeouts and rate limits, and failed writes that have an idempotency key.
deadline: 1m # the SDKs wait 80 s
client_timeout: 80s
error_members: {error: {type: api_error, message: '{{message}}'}}

hosts: [api.stripe.com, files.stripe.com, connect.stripe.com, meter-events.stripe.com]

rules:
  # A second use of an authorization code revokes the connection that the first one made.
  - name: stripe-oauth
    action: pass
    request: &oauth {method: POST, path: '^/oauth/'}
    response: {status: 400-599}

  # Among others, a 500 that is stored under its key and would only be replayed.
  - name: stripe-should-not-retry
    action: pass
    response:
      headers: {Stripe-Should-Retry: 'false'}

  # A decline may say to try again later. That is for the customer to decide.
  - name: stripe-declined
    action: pass
    response: {code: card_error}

  - name: stripe-throttled
    throttling: true
    safe_to_resend: true
    response:
      status: 4xx
      code: [lock_timeout, rate_limit]

  - name: stripe-should-retry
    response:
      headers: {Stripe-Should-Retry: 'true'}

  # The first request with this key is still running, and the next will get its result.
  - name: stripe-key-in-use
    response: {status: 409}

  - name: stripe-server-error
    deadline: 30s
    response:
      status: 500
      not: {headers: {Idempotent-Replayed: 'true'}}

routes:
  # These endpoints ignore an Idempotency-Key.
  - name: stripe-oauth-once
    request: *oauth
    idempotent: false

  - name: stripe-post-read
    request: {method: POST, path: '^/v1/invoices/create_preview$'}
    idempotent: true

  - name: stripe-delete
    request: {method: DELETE, path: '^/v[12]/'}
    idempotent_methods: true
