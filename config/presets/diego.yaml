# Cloud Foundry Diego: the BBS and the cell rep.
#
# Every BBS call is a protobuf POST, reads included, and a failure is a 200 whose field 1 is
# Error {type = 1, message = 2}. On the wire that is 0a LENGTH 08 TYPE.
#
# Sources:
#   cloudfoundry/bbs: client.go, routes.go, models/error.proto, handlers/handlers.go,
#     handlers/unavailable_handler.go, db/sqldb/sqldb.go, db/sqldb/helpers/errors.go, transact.go
#   cloudfoundry/rep: routes.go, handlers/stop_lrp_handler.go
description: Diego BBS deadlocks inside a 200, migrations and failed instance stops.
deadline: 8s # clients wait 10 s
client_timeout: 10s

hosts: [bbs.service.cf.internal, '*.cell.service.cf.internal']
env:
  - {name: BBS_URL, ca: CA_CERT_FILE, cert: CLIENT_CERT_FILE, key: CLIENT_KEY_FILE} # cfdot

# The separate health port answers 200 even on a standby.
readiness:
  passes: 1
  probes:
    - path: /v1/ping
      method: POST
      headers: {Content-Type: application/x-protobuf}
      expect: {body: '\A\x08\x01'} # available = true

rules:
  # Type 28, Deadlock: the transaction was rolled back. Every other named type is an answer, including
  # 13, ResourceNotFound. The path leaves out the /v1/events streams.
  - name: diego-deadlock
    safe_to_resend: true
    request: &bbs-call {method: POST, path: '/v1/(actual_lrp|desired_lrp|tasks/|domains/|cells/)'}
    response:
      status: 200
      body: '\A\x0a[\x80-\xff]*[\x00-\x7f]\x08\x1c'

  # Only MySQL's deadlock becomes type 28. Any other rollback is type 0, which is left out on the wire,
  # with the database's own words.
  - name: diego-rolled-back
    safe_to_resend: true
    request: *bbs-call
    response:
      status: 200
      body: '\A\x0a[\x80-\xff]*[\x00-\x7f](\x08\x00)?\x12[\x80-\xff]*[\x00-\x7f][ -~]*(deadlock detected|SQLSTATE (40P01|40001)|Error 1205\b)'

  # The BBS lost its database, perhaps during a commit.
  - name: diego-database-unavailable
    request: *bbs-call
    response:
      status: 200
      body: '\A\x0a[\x80-\xff]*[\x00-\x7f](\x08\x00)?\x12[\x80-\xff]*[\x00-\x7f][ -~]*(driver: bad connection|invalid connection|connection (refused|reset)|i/o timeout|[Tt]oo many (connections|clients)|SQLSTATE 57P0[13]|WSREP has not yet prepared)'

  # Until its migrations finish, the BBS answers every route with an empty 503. A 503 with a body
  # comes from something else, which may have forwarded the call.
  - name: diego-migrating
    safe_to_resend: true
    request: {path: '/v1/'}
    response:
      status: 503
      not: {body: '(?s).'}

  # The router had nowhere to send the call. After endpoint_failure, by contrast, it may have run.
  - name: diego-no-route
    safe_to_resend: true
    request: {path: '/v1/'}
    response:
      headers: {X-Cf-Routererror: '(unknown_route|no_endpoints).*'}

  - name: diego-server-error
    request: {path: '/v1/'}
    response: {status: 500}

routes:
  - name: diego-read
    request:
      method: POST
      path: '/v1/(ping$|events|\w+/(list|get_by_)[\w.]*$)'
    idempotent: true

  # A stop names one instance, so a repeat is harmless. A retire names an index, and a repeat could
  # hit the replacement.
  - name: diego-stop-instance
    request: {method: POST, path: '/v1/lrps/[^/]+/instances/[^/]+/stop$'}
    idempotent: true
