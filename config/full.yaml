# yaml-language-server: $schema=abide.schema.json
#
# Every key. A value is the default unless it is marked "e.g.". `abide serve` needs only an upstream with a `url`.

defaults:                               # an upstream's keys, for every upstream, and under `abide run` every host
  timeouts: {connect: 5s}               # e.g.

upstreams:
  api:                                  # the label in metrics and logs
    url: https://api.example.com/v1     # e.g.; or a list of equivalent endpoints
    fallback:                           # e.g.; takes the requests while no endpoint of `url` is ready
      url: https://standby.example.com  # with its own tls and request_headers, never the upstream's
    listen: 127.0.0.1:8080              # required with several upstreams; port 0 picks one
    listen_tls: none                    # auto (signed by the local CA), or {cert: FILE, key: FILE}
    env: [API_URL]                      # e.g.; variables that `abide run` points at the listener
    preserve_host: false                # true sends the client's Host, not the upstream's
    protocol: auto                      # http1, http2
    tls:
      # ca: ca.pem                      # trusted instead of the system's roots
      # cert: client.pem                # a client certificate,
      # key: client.key                 # and its key
      # server_name: api.internal       # the name to verify, if it is not the URL's host
      insecure: false                   # true accepts any certificate
    request_headers:                    # for requests and probes
      set: {X-Team: '${TEAM:-platform}'} # e.g.
      remove: [X-Debug]                 # e.g.
    rewrite_urls: [Location, Content-Location, Link] # the upstream's URL becomes the listener's
    resume: true                        # go on with a download that breaks off
    presets: []                         # see `abide presets`
    deadline: 25s                       # from the end of the upload; keep it below the client's timeout
    timeouts:                           # for each attempt
      connect: 5s                       # DNS, TCP and TLS
      response: 10m                     # until the response head; none under `abide run`
      idle: none                        # silence within a response body or a tunnel
    max_concurrent: none                # attempts that await a response head
    rate: 20/s                          # e.g.; a ceiling, also /m and /h. Pacing after throttling needs no key
    hedge: none                         # send a read once more if it has had no response for this long

    retry:
      permanent_errors: ['does not exist'] # e.g.; body regexes for a status of 400 or more: hand over at once
      rules:                            # e.g.; tried in order, after permanent_errors
        - name: role-propagation        # the label in metrics and logs
          request: {method: POST, path: '^/functions$'} # also: host, query, headers, body, json, not
          response:
            status: 400                 # default 400-599
            errors: {InvalidRole: ['cannot be assumed', 'role * not found']} # a code, and one of its phrases
            json: {'$.error.retryable': 'true'} # also: reason, headers, code, message, body,
            # first_event: overloaded, grpc_status: UNAVAILABLE
            not: {body: 'was deleted'}
          action: retry                 # pass hands over at once; hold also closes the gate
          safe_to_resend: true          # default false: only idempotent requests are resent
          deadline: 20s                 # from the rule's first match
          max_attempts: 5               # no more attempts than this while it matches
          delay:                        # the first that can be read, after Retry-After
            - {header: X-RateLimit-Reset, format: epoch}
            - {header: RateLimit, regex: 't=(\d+)'}
            - {body: 'try again in (\S+)', format: duration}
            - 2s
          throttling: false             # whether it means "slow down"; true by default for a 429
        - name: just-created
          response: {status: 404}
          after_write:                  # only for what a write through abide has just created; or only a duration
            within: 30s
            named_in: any               # url, error, credential
            same_host: false            # true if the write must have gone to this host
            unseen: 2s                  # e.g.; how long to retry if abide saw no such write
          # after_delete: 1m            # only soon after a delete through abide
      transient_errors: ['not ready yet'] # e.g.; body regexes for a status of 400 or more: retry any method
      disable_rules: []                 # names of preset rules, `throttled` or `unavailable`
      max_attempts: none                # counts the first
      backoff: {initial: 200ms, max: 5s, multiplier: 2, jitter: equal} # jitter: full, none
      budget: {burst: 100, per_second: 10} # e.g.; or none. By default it follows the traffic
      inspect: {max: 256KiB, wait: 2s}  # how much of a body rules may read, and how long to wait for it

    readiness:
      probes:                           # e.g.; with probes the gate starts closed
        - path: /health                 # below `url`, with its tls and request_headers
          method: GET                   # also: headers, and body or body_base64
          expect: {status: 2xx}
          blocked_on: {status: 401}     # waiting cannot cure this
        - url: http://127.0.0.1:9000/ready # another server; it is sent no credentials
        - tcp: true
          direct: true                  # go around any proxy in the environment
      headers: {X-Probe: abide}         # e.g.; for every `path` probe, a preset's included
      passes: 3                         # consecutive rounds in which every probe passed
      stable_for: 0s                    # how long those passes must also span
      failures: 2                       # consecutive failed rounds that end readiness
      interval: 1s                      # while not ready
      ready_interval: 10s               # once ready; none stops probing until the gate closes
      timeout: 5s
      quorum: 1                         # ready endpoints needed, or all
      give_up_after: none               # after this long unready, requests fail at once

    routes:                             # e.g.; for each key, the first matching route that sets it wins
      - name: state-write
        request: {method: POST, path: '^/state/'}
        deadline: 30m
        timeouts: {response: 1m}
        idempotent: true                # running it twice is harmless
        idempotent_methods: true        # PUT and DELETE are; false by default with the `auto` preset
        hedge: none
        check_redirects: true           # retry a 307 or 308 whose target refuses connections
        outlive_client: true            # save it, and finish it even if the client leaves
      - name: delete
        request: {method: DELETE}
        confirm:                        # answer only once the change can be seen
          when: {status: 2xx}
          probe: {path: '{{path}}', expect: {status: 404}}
          passes: 2
          interval: 500ms
          unconfirmed: pass             # the write's own response, marked; or fail, a 504
      - name: log-shipping
        request: {path: '^/logs$'}
        stream: true                    # forward the body as it arrives
        resume: false                   # e.g.
        gate: false                     # wait for neither readiness nor max_concurrent
        max_attempts: 1

  aws:
    intercept: ['*.amazonaws.com']      # e.g.; instead of `url`: reached through forward_proxy
    presets: [aws]                      # e.g.; under `abide run` the default is auto

forward_proxy: {listen: 127.0.0.1:8888} # only there if it is given, or an upstream has `intercept`

admin:                                  # or none
  listen: 127.0.0.1:9901
  # token: ${file:admin-token}          # needed for status and pause from off loopback

limits:
  waiting: 10000                        # requests that are held or between attempts
  body_memory: 1MiB                     # a larger body goes to a file in TMPDIR
  body: 1GiB                            # a larger request is sent once, and never retried
  total_memory: 64MiB                   # beyond this, small bodies go to disk too
  total_disk: 4GiB                      # saved writes included; beyond this, 503
  stall: 30s                            # for a request head, and for a pause in an upload; none under `abide run`

shutdown:
  delay: 0s                             # keep accepting while /readyz already fails
  grace: 25s                            # then drain for this long

log:
  format: text                          # json
  level: info                           # error, warn, debug
  requests: eventful                    # all, none
  errors: true                          # false keeps none of the upstreams' words

tracing:                                # off unless it is given
  endpoint: http://127.0.0.1:4318       # e.g.; a collector that takes OTLP over HTTP
  headers: {}
  tls: {}                               # as an upstream's
  service_name: abide
  sample: 1                             # of requests without a traceparent

# data_dir: /var/lib/abide              # local CA and saved writes; default $XDG_STATE_HOME/abide
workers: 1                              # or auto
