# The Cloudflare API.
#
# An error is {"errors": [{"code", "message"}]}. Products reuse each other's numbers, so a rule goes
# by the words, or by the number and the path.
#
# Sources:
#   cloudflare/cloudflare-python: the PUT operations in api.md
#   cloudflare/workers-sdk: packages/workers-utils/src/retry.ts, packages/wrangler/src/pages/errors.ts
#   cloudflare/terraform-provider-cloudflare: the retry loops of v4.40.0, and issues 435 and 5505
#   alchemy-run/alchemy issue 154
# Not checked against a source: the tunnel and D1 phrases, and cloudflare-quota-spent.
# Nor were the wording of errors just after a write.
description: Cloudflare API throttling, internal errors and resources that are still in use.
deadline: 5m30s # the limit's window is five minutes, and Terraform sets no timeout

hosts: api.cloudflare.com
env:
  - {name: CLOUDFLARE_BASE_URL}
  - {name: CLOUDFLARE_API_BASE_URL} # wrangler

rules:
  # More attempts would only prolong a lockout.
  - name: cloudflare-quota-spent
    action: pass
    response:
      status: 429
      message: [daily free allocation, for the day, free usage limit, daily*limit, too many authentication failures]

  # Some products throttle under a 400.
  - name: cloudflare-throttled
    throttling: true
    safe_to_resend: true
    response:
      status: 4xx
      message: [consider throttling your request speed, rate limited]
    delay: {header: RateLimit, regex: 'r=0;\s*t=(\d+)'}

  # A tunnel's connections, and a certificate's hostnames, take a while to go.
  - name: cloudflare-still-in-use
    after_delete: {within: 2m, unseen: 4s}
    request: {method: DELETE}
    response:
      status: [400, 409]
      errors:
        '1022': active connections
        '12132': '*'

  - name: cloudflare-fallback-origin-pending
    safe_to_resend: true
    deadline: 2m
    request: {path: '/custom_hostnames/fallback_origin$'}
    response: {status: [400, 409], code: '1414'}

  - name: cloudflare-busy
    safe_to_resend: true
    deadline: 1m
    response:
      message:
        - resource while in pending deployment state
        - D1 DB is overloaded
        - currently processing a long-running

  # The loser of a race was turned away.
  - name: cloudflare-conflict
    safe_to_resend: true
    deadline: 30s
    response:
      status: [409, 423]
      message: [concurrent, another * in progress, already in progress]

  - name: cloudflare-not-yet
    deadline: 30s
    response:
      status: [409, 423]
      message: [is in progress, try again later]

  # A new zone, script, bucket or namespace has not reached every service.
  - name: cloudflare-just-created
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [400, 404]
      message: [not found, does not exist, could not find]

  # These come under any status, a 403 or a 404 included.
  - name: cloudflare-internal-error
    deadline: 30s
    response:
      message:
        - we encountered an internal error
        - an unknown error has occurred
        - an unknown error occurred
        - workers.api.error.unknown
        - internal server error
        - service unavailable

  - name: cloudflare-server-error
    deadline: 30s
    response: {status: [500, 520-527, 530]}

routes:
  # A D1 query is left out: it may write.
  - name: cloudflare-post-read
    request:
      method: POST
      path:
        - '/client/v4/graphql$'
        - '/analytics_engine/sql$'
        - '/storage/kv/namespaces/[^/]+/bulk/get$'
        - '/vectorize/(v2/)?indexes/[^/]+/(query|get_by_ids)$'
        - '/pages/assets/check-missing$'
    idempotent: true

  # A second purge finds nothing more to drop, and an asset is stored under its hash.
  - name: cloudflare-repeatable
    request: {method: POST, path: ['/purge_cache$', '/pages/assets/(upload|upsert-hashes)$']}
    idempotent: true

  # Each call makes a new secret.
  - name: cloudflare-roll-token
    request: {method: PUT, path: '/tokens/[^/]+/value$'}
    idempotent: false

  # Each of these replaces a whole object.
  - name: cloudflare-replacing-put
    request:
      method: PUT
      path:
        - '/storage/kv/namespaces/'
        - '/(dns_records|rulesets|pagerules|routes|policies|apps|groups|load_balancers|pools|monitors)/[^/]+$'
        - '/workers/(scripts/|domains$)'
        - '/(entrypoint|configurations|fallback_origin)$'
        - '/r2/buckets/'
    idempotent_methods: true

  - name: cloudflare-delete
    request: {method: DELETE}
    idempotent_methods: true
