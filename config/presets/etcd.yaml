# etcd, through its JSON gateway and over gRPC.
#
# Every v3 call is a POST, reads included. A write that timed out may still commit, so it is handed over.
# A gRPC error that comes before any message is a 200 with grpc-status in its head.
#
# Sources:
#   etcd-io/etcd: api/v3rpc/rpctypes/error.go
#   etcd 3.4.16: its responses, and the messages in its binary
# Not checked against a source: the signs in `recognize`.
description: etcd elections, with ranges treated as reads and no timed-out write resent.
deadline: 25s # etcdctl waits 5 s, unless it is given --command-timeout
error_members: {error: '{{message}}'}

env:
  - {name: ETCDCTL_ENDPOINTS, scheme: http, list: true, ca: ETCDCTL_CACERT, cert: ETCDCTL_CERT, key: ETCDCTL_KEY}

recognize:
  - request: {method: POST, path: '^/(v3(alpha|beta)?/(kv|lease|maintenance|cluster/member)/|etcdserverpb\.)'}

# It fails without a leader. A full database must not fail it, or the calls that make room would be held.
readiness:
  passes: 1
  probes:
    - path: /health?exclude=NOSPACE
      expect:
        json: {$.health: 'true'}

rules:
  # A health check wants the present state.
  - name: etcd-health
    action: pass
    request: {path: '^/(health|livez|readyz)(/|$)'}
    response: {status: 5xx}

  # This 429 lasts until an operator compacts the database and disarms the alarm.
  - name: etcd-no-space
    action: pass
    response:
      status: 429
      body: 'database space exceeded'

  # Refused before it was proposed.
  - name: etcd-no-leader
    safe_to_resend: true
    response:
      status: 503
      json: {$.message: 'etcdserver: (no leader|not capable|unhealthy cluster)'}

  - name: etcd-grpc-refused
    safe_to_resend: true
    request: {path: '^/(etcdserverpb|v3lockpb|v3electionpb)\.'}
    response:
      status: 200
      headers: {grpc-message: 'etcdserver: (no leader|not capable|unhealthy cluster|too many requests)'}

  - name: etcd-learner-behind
    safe_to_resend: true
    response:
      status: [400, 412]
      message: can only promote a learner member which is in sync with leader

  # The gateway gives a 503 for most timeouts, which the standard rule covers, and a 500 for this one.
  - name: etcd-timed-out
    response:
      status: 500
      json: {$.message: '(etcdserver: )?context deadline exceeded'}

  - name: etcd-grpc-interrupted
    request: {path: '^/etcdserverpb\.'}
    response:
      status: 200
      headers: {grpc-message: 'etcdserver: (request timed out.*|leader changed|server stopped)'}

routes:
  # These are how a cluster without a leader is inspected and mended.
  - name: etcd-no-leader-needed
    request: {path: '^/((health|livez|readyz|version|metrics)(/|$)|v3\w*/(maintenance|cluster)/|etcdserverpb\.(Maintenance|Cluster)/)'}
    gate: false

  - name: etcd-read
    request:
      method: POST
      path:
        - '^/v3\w*/(kv/range|(kv/)?lease/(timetolive|leases)|cluster/member/list|maintenance/(status|hash|hashkv)|auth/(status|(user|role)/(get|list)))$'
        - '^/etcdserverpb\.(KV/Range|Lease/Lease(TimeToLive|Leases)|Cluster/MemberList|Maintenance/(Status|Hash|HashKV)|Auth/(AuthStatus|(User|Role)(Get|List)))$'
    idempotent: true

  # Version 2 takes its conditions in the query or in a form.
  - name: etcd-v2-write
    request: {method: [PUT, DELETE], path: '^/v2/keys'}
    idempotent: false
