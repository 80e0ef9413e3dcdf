# Wording that any service uses for "not yet", and for "not until you pay or tomorrow".
#
# It knows nothing of the service, so it resends a write only if the response says that nothing ran, or is
# a refusal and nothing else, or if the request only asks for a token.
# It has no deadline of its own, which would cut short that of a preset beside it.
#
# Sources: the wording that recurs across the other presets' services, and the error pages of Envoy,
# nginx, HAProxy, Cloudflare and Vercel; Traefik's load balancers; openstack/octavia: common/exceptions.py;
# Neon's API reference, on operations.
# Not checked against a source: most of the wording in general-busy, general-quota-unclear, general-long-window,
# general-switched-off and general-backend-lost.
description: Wording that any service uses for "not yet", and for spent quotas.

rules:
  - name: general-quota-spent
    action: pass
    response:
      message:
        - daily limit
        - daily quota
        - daily rate limit
        - daily request
        - daily usage
        - daily allowance
        - daily sending
        - monthly limit
        - monthly quota
        - monthly rate limit
        - monthly request
        - monthly usage
        - monthly allowance
        - monthly budget
        - weekly limit
        - limit*per day
        - limit*per month
        - quota*per day
        - quota*per month
        - limit for today
        - quota for today
        - limit*for this month
        - limit*for the month
        - quota*for this month
        - quota*for the month
        - used*for this month
        - used*for the month
        - billing period
        - billing cycle
        - again tomorrow
        - resets tomorrow
        - resets at midnight
        - payment required
        - payment is required
        - payment is overdue
        - past due
        - unpaid invoice
        - insufficient balance
        - insufficient credit
        - insufficient funds
        - out of credit
        - not enough credit
        - no credits
        - credit balance
        - credits*exhausted
        - credits*depleted
        - spend limit
        - spending limit
        - spending cap
        - billing hard limit
        - billing limit
        - budget*exceeded
        - trial has expired
        - trial has ended
        - subscription has expired
        - account is suspended
        - account has been suspended
      not: &short-window
        body: '(?i)\bper (sec|second|min|minute)\b|(\d|requests?|reqs?|calls?) ?/ ?(s|sec|second|min|minute)\b'

  # More attempts would only prolong a lockout.
  - name: general-locked-out
    action: pass
    response:
      message: [too many failed, too many*login attempts, too many authentication failures, too many invalid]

  # A spent usage plan of Amazon API Gateway, which stands in front of many services.
  - name: general-usage-plan
    action: pass
    response: {status: 429, headers: {X-Amzn-ErrorType: 'LimitExceededException.*'}}

  # Many services add a sales pitch to a limit that clears in seconds. Those say when to come back.
  - name: general-plan-limit
    action: pass
    response:
      message:
        - upgrade your plan
        - upgrade your subscription
        - upgrade your account
        - check your plan
        - plan limit
        - add a payment method
        - billing details
      not:
        - *short-window
        - {headers: {Retry-After: '.+'}}
        - {message: [again in, retry in, retry after, too many requests, slow down]}

  # A 429 that reports work done, or that answers a batch and names no delay, may have stopped it half-way.
  # Of each pair, the first rule resends an idempotent request, and the second hands over any other.
  - name: general-partly-done
    response: &reports-work
      status: 429
      body: &work-done '(?i)"(created|succeeded|committed|inserted|imported|updated|deleted|written|processed|accepted|sent)(_?count)?"\s*:\s*([1-9]\d{0,6}\b|\[\s*[^\]\s])|\bpartial|\b(was|were|been) (saved|created|stored|written)\b'

  - name: general-partly-done-once
    action: pass
    response: *reports-work

  - name: general-batch
    request: &batch {path: '(?i)[/:$](bulk|batch)([/_-]|(?-i:[A-Z])|$)'}
    response: &no-delay {status: 429, not: {headers: {Retry-After: '.+'}}}

  - name: general-batch-once
    action: pass
    request: *batch
    response: *no-delay

  # Throttling, under a status other than 429. It shows that a write was turned away only if the body holds
  # nothing else, as in {"code": 88, "message": "Rate limit exceeded. Try again in 3 s."}.
  - name: general-throttled
    safe_to_resend: true
    throttling: true
    request: {not: *batch}
    response:
      status: [400, 403, 409, 420, 422, 423, 429]
      message: [rate limit, rate-limit, rate exceeded, too many, throttled]
      body: |-
        (?ix) \A (
            [\s{},"] | "(message|msg|error|detail|title|description)" \s* :
          | "(code|error_?code|status|status_?code|type|ok|success|request_?id|retry_?after)" \s* : \s* ("[\w:/.-]*" | [\w.]+)
          | ((api|user|request)\ )? (rate.?limit(ed|\ exceeded|\ reached) | rate\ exceeded | too\ many\ (concurrent\ )?requests)
          | request\ (was|has\ been)\ throttled | you\ are\ being\ rate.?limited
          | [.;:!] | please | slow\ down | (try\ again|retry|expected\ available) (\ later | \ (in|after)\ [\d.]+\ ?[a-z]+)?
        )* \z
    delay: &delay
      body: &stated-wait '(?i)(?:retry|try again|available|wait|resets?) (?:in |after |for )?(?:about |~)?((?:\d[\d.]* ?(?:ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?)+)\b'
      format: duration

  # A limit that says when it ends. If that is hours away, the response is handed over at once.
  - name: general-stated-wait
    safe_to_resend: true
    response: {status: 429, body: *stated-wait}
    delay: *delay

  # A limit by the hour or longer seldom clears within a deadline.
  - name: general-long-window
    safe_to_resend: true
    deadline: 4s
    response:
      status: 429
      body: |-
        (?ix) (\b|_) (hourly|daily|weekly|monthly|today|tomorrow)
          | (\b|_) (per|an?|this|\d+) [\ _-]? (hour|day|week|month)s? (\b|_)
          | \d\ ?/\ ?(hour|day|week|month) \b
      not:
        - *short-window
        - {headers: {Retry-After: '.+'}}

  # A quota or a balance that names no window and no delay is more often spent than busy.
  - name: general-quota-unclear
    safe_to_resend: true
    deadline: 4s
    response:
      status: 429
      body: '(?i)quota|usage|allowance|credit|(\b|_)(balance|plan|trial)(\b|_)|billing|budget|subscription|余额|额度'
      not:
        - *short-window
        - {headers: {Retry-After: '.+'}}
        - {body: '(?i)(\b|_)rate(\b|_|limit)|too many requests|concurren|slow down|throttl'}

  # Envoy and Traefik send these before they have a connection to the service.
  - name: general-no-backend
    safe_to_resend: true
    response:
      status: 503
      body: '\A((no healthy upstream|no available server)\s*\z|upstream connect error or disconnect/reset before headers\. reset reason: ((remote |local )?connection failure|overflow))'

  - name: general-nothing-ran
    safe_to_resend: true
    deadline: 25s
    request: {not: *batch}
    response:
      status: &transient-statuses [400, 403, 405, 408, 409, 412, 420, 422-425, 429, 500, 502-599]
      message: &not-yet
        - try again later
        - try again shortly
        - try again soon
        - try again in
        - try again after
        - try later
        - retry later
        - retry shortly
        - retry in a
        - retry after
        - please retry
        - please wait
        - temporarily unavailable
        - temporarily unable
        - temporarily overloaded
        - temporary failure
        - temporary error
        - transient error
        - transient failure
        - service unavailable
        - service is unavailable
        - not ready
        - not yet ready
        - not yet available
        - not available yet
        - not yet initialized
        - not initialized yet
        - is starting
        - starting up
        - still starting
        - is initializing
        - still initializing
        - is loading
        - still loading
        - warming up
        - is restarting
        - shutting down
        - under maintenance
        - down for maintenance
        - undergoing maintenance
        - is overloaded
        - currently overloaded
        - is busy
        - too busy
        - server busy
        - too many connections
        - another operation is
        - operation is in progress
        - operation in progress
        - already in progress
        - locked by another
        - database is locked
        - deadlock
        - lock wait timeout
        - could not serialize access
        - no leader
        - leader election
      # Each must end its clause: "not processed in time" says something else.
      body:
        - '(?i)(request|operation|transaction) (was|has) (not (been )?(processed|executed|applied|started|accepted)|(been )?rolled back)\s*([.,;:!()<"]|\z|(and|because|due|since|as|so)\b)'
        - '(?i)(no changes (were|have been)|nothing (was|has been)) (made|applied|done|changed|written|processed|executed)\s*([.,;:!()<"]|\z|(and|because|due|since|as|so)\b)'
        - '(?i)([.;:,] |: ?")(it is |it.s |so it is )?safe to (retry|resend)\b'
      not:
        - &permanent
          message:
            - do not retry
            - don't retry
            - not safe to
            - unsafe to
            - not be retried
            - already exists
            - error in the application
            - permanently
            - not supported
            - 'invalid '
            - is invalid
            - invalid_
            - retry with
            - retry using
            - in a different
            - in another region
            - permission denied
            - permission to
            - permissions
            - not authorized
            - unauthorized
        - {body: *work-done}
        - {body: '(?i)\b(may|might|could) (have|still)|\d of \d|"(created|succeeded|committed)"|(not |un)safe to'}
    delay: *delay

  # A service has said "created", and another of its replicas has not heard yet.
  - name: general-just-created
    after_write: {within: 10s, named_in: url}
    request: {method: [GET, HEAD]}
    response: {status: [403, 404]}

  # The same, of a write that refers to the new thing, on any host. Its message must name that thing.
  - name: general-refers-to-new
    safe_to_resend: true
    after_write: {within: 10s, named_in: error}
    request: &single-write
      method: [POST, PUT, PATCH]
      not:
        - *batch
        - {body: '\A\s*\['}
        - {headers: {Authorization: 'AWS4-.*'}} # these are often reads, and `aws` knows which
        - {headers: {X-Amz-Target: '.+'}}
    response:
      status: [400, 403, 404, 422]
      message: [not found, not be found, no * found, not exist, doesn't exist, not find, couldn't find, unable to find, no such, 'unknown ']
      not: &did-something [{body: *work-done}, {message: [' but ', already, skipped, succeeded, successfully]}]

  # A 404 need not name it, if the request does: as POST /things/NEW/members.
  - name: general-below-new
    safe_to_resend: true
    after_write: {within: 10s, same_host: true}
    request: *single-write
    response: {status: 404, not: *did-something}

  # Turned away because a different change holds the resource. A 400 may follow a part of the work, and "already in
  # progress" may be the client's own first attempt. The message must say nothing else, but for advice to wait.
  - name: general-busy
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: *single-write
    response:
      status: [409, 423]
      body: |-
        (?ix) (\A | "(message|msg|error|detail|description|faultstring)" \s*:\s* ")
          ((cannot|can.t|could\ not|unable\ to) \ [^".,;]+ \ (because|while) \ )?
          ( (a\ )? (another|other|conflicting) \ (\w+\ )? (operation|update|change|action|task)s? \ (is|are) \ (\w+\ )? (in\ progress|running|pending)
          | \w+ \ already\ has\ running\ conflicting\ operations, \ scheduling\ of\ new\ ones\ is\ prohibited
          | invalid\ state\ PENDING_(CREATE|UPDATE) \ of \ \w+ \ resource \ [\w-]+
          | load\ balancer \ [\w-]+ \ is\ immutable\ and\ cannot\ be\ updated )
          (\ (on|for) \ (the|this) \ \w+)?
          ([.,;!] | \ please | \ (wait|retry|try\ again) (\ later)? )* \s* (" | \z)
      not:
        - {body: *work-done}
        - {body: '(?i)accepted|queued|submitted|"created"|succe(ed|ssful)|idempoten'}

  # Someone has turned the service off, or has yet to set it up.
  - name: general-switched-off
    deadline: 4s
    response:
      status: [502, 503]
      body: |-
        (?ix) \b (is|was|been) \ (currently\ |permanently\ )? (suspended|paused|disabled|deactivated|discontinued|decommissioned|retired) \b
          | \b not \ (configured|enabled) \b | \b no\ longer\ (available|supported) \b | \b DEPLOYMENT_(PAUSED|DISABLED) \b
          | \b x509: | certificate[\ _](verify[\ _]failed|has\ expired)
      not:
        - {headers: {Retry-After: '.+'}}
        - {body: '(?i)temporar|maintenance|again|retry|\byet\b|javascript'}

  - name: general-not-yet
    deadline: 25s
    response:
      status: *transient-statuses
      message: *not-yet
      not: *permanent
    delay: *delay

  # Any other throttling may have come after a part of the work.
  - name: general-throttled-inside
    deadline: 25s
    throttling: true
    response:
      status: *transient-statuses
      message:
        - rate limit exceeded
        - rate limit reached
        - rate limit has been
        - rate exceeded
        - rate limited
        - rate-limited
        - exceeded*rate limit
        - too many requests
        - too many concurrent requests
        - request was throttled
        - request has been throttled
        - being throttled
      not: *permanent
    delay: *delay

  # 425 Too Early, and a CDN that could not get an answer from the origin.
  - name: general-gateway
    response: {status: [425, 520-524, 529, 530]}

  # The service lost something behind it. A wrong address reads the same, and a health check wants the present state.
  - name: general-backend-lost
    deadline: 4s
    request: {not: {path: '(?i)/_?(health|healthz|healthcheck|livez?|readyz?|ping|status)(/|$)'}}
    response:
      status: 500
      message:
        - connection refused
        - connection reset
        - connection timed out
        - broken pipe
        - i/o timeout
        - deadline exceeded
        - socket hang up
        - ECONNREFUSED
        - ECONNRESET
        - ETIMEDOUT
      not: *permanent

routes:
  # A token that nobody received does no harm. A code, a refresh token or an assertion may work only once.
  - name: general-client-token
    request:
      method: POST
      path: '/token/?$'
      body: '(\A|&)grant_type=client_credentials(&|\z)|"grant_type"\s*:\s*"client_credentials"'
      not: [{body: 'client_assertion'}, {headers: {DPoP: '.+'}}]
    idempotent: true
