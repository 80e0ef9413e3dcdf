# The Kubernetes API server.
#
# A Status comes as JSON or protobuf, so the rules search the raw body. In both encodings the byte
# after the message is ", which lets a pattern anchor to its end.
#
# Sources:
#   kubernetes/kube-aggregator: pkg/apiserver/handler_proxy.go
#   kubernetes/client-go: rest/with_retry.go
#   kubernetes/apiserver: pkg/server/filters/waitgroup.go, priority-and-fairness.go, timeout.go,
#     pkg/admission/plugin/webhook/errors/statuserror.go, pkg/admission/plugin/resourcequota/,
#     pkg/registry/generic/registry/store.go
#   kubernetes/perf-tests: clusterloader2/pkg/framework/client/objects.go
#   etcd-io/etcd: api/v3rpc/rpctypes/error.go
#   helm/helm: pkg/kube/roundtripper.go
# Not checked against a source: the "known HTTP paths" wording, kubernetes-kubelet-unreachable,
# kubernetes-not-allocated and kubernetes-backend-lost.
# Nor were the signs in `recognize`, which PUTs and DELETEs may be repeated, and the wording of errors just
# after a write.
description: Kubernetes API server restarts, etcd elections and admission webhooks that are starting.
deadline: 25s # kubectl gives discovery 32 s
client_timeout: 32s

# There is no `env`: the address is in a kubeconfig, which `--kubeconfig` reads.
hosts:
  - kubernetes.default.svc
  - kubernetes.default.svc.cluster.local
  - '*.eks.amazonaws.com'
  - '*.azmk8s.io'
  - '*.gke.goog'
  - '*.k8s.ondigitalocean.com'

# Behind a proxy path the answer is an application's, and promises nothing.
except:
  - {method: [POST, PUT, PATCH, DELETE], path: '/(services|pods|nodes)/[^/]+/proxy(/|$)'}

recognize:
  - response: {headers: {X-Kubernetes-Pf-Flowschema-Uid: '.+'}}
  - response: {json: {$.kind: Status, $.apiVersion: v1}}
  - request: {headers: {User-Agent: '.*\) kubernetes/.*'}, path: '/(apis?|openapi)(/|$)'} # client-go
  - request:
      path: '/apis/(apps|batch|[\w.-]+\.k8s\.io)/v\d|/api/v1/namespaces/[^/]+/(pods|services|secrets|configmaps|serviceaccounts)(/|$)'

# A starting server accepts connections, and answers 403 and 404 until this passes.
readiness:
  give_up_after: 1m # a tool that tries each API group in turn would otherwise wait for each
  passes: 1
  probes:
    - path: /readyz

rules:
  # A health check wants the present state.
  - name: kubernetes-health
    action: pass
    request: {path: '^/(healthz|livez|readyz)(/|$)'}
    response: {status: 400-599}

  # Discovery asks every aggregated API, such as metrics-server, and goes on without one that is down.
  - name: kubernetes-group-unavailable
    action: pass
    request: {method: GET, path: '/apis/[^/]+\.[^/]+/v\d\w*/?$'}
    response:
      status: 503
      message: [service unavailable, error trying to reach service, currently unable to handle the request]

  # The webhook answered no. It chooses the status and the rest of the text.
  - name: kubernetes-webhook-denied
    action: pass
    response:
      status: 5xx
      body: 'admission webhook \S+ denied the request'

  # Turned away before any handler runs.
  - name: kubernetes-not-serving
    safe_to_resend: true
    response:
      status: [500, 503]
      body: '(?i)(\A|"message"\s*:\s*"|\x1a[\x00-\x7f])((the )?apiserver is shutting down|the request has been made before all known HTTP paths have been installed)'

  # The write never entered etcd's log.
  - name: kubernetes-etcd-refused
    safe_to_resend: true
    response:
      status: [500, 503]
      body: '(raft proposal dropped|etcdserver: (too many requests|no leader))"'

  # Here a write may have committed.
  - name: kubernetes-etcd-unavailable
    response:
      status: 500
      body: 'etcdserver: (leader changed|server stopped|request timed out(, [\w ]+)?)"'

  # Admission comes before storage, so nothing was written.
  - name: kubernetes-webhook-unreachable
    safe_to_resend: true
    response:
      status: 500
      body: 'Internal error occurred: failed calling (admission )?webhook .*(no endpoints available|No agent available|connection refused|connection reset|no route to host|i/o timeout|TLS handshake timeout|context deadline exceeded|: EOF)'

  # A new webhook gets its Service and its certificate a moment later. An old one needs a person.
  - name: kubernetes-new-webhook
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response: {status: 500, body: 'Internal error occurred: failed calling (admission )?webhook '}

  # Two creates raced to update a ResourceQuota's usage. The stale version is the server's own.
  - name: kubernetes-quota-conflict
    safe_to_resend: true
    request:
      method: POST
      not: {path: 'resourcequotas'}
    response:
      status: 409
      body: 'Operation cannot be fulfilled on (cluster)?resourcequotas[ .]'

  # A new namespace gets its default service account a moment later.
  - name: kubernetes-default-service-account
    safe_to_resend: true
    deadline: 10s
    request: {method: POST, path: '/pods$'}
    response:
      status: 403
      body: 'error looking up service account [\w-]+/default: serviceaccount \S+ not found'

  # Admission and authorization read from caches, which lag behind a new namespace, account or binding.
  - name: kubernetes-just-created
    safe_to_resend: true
    after_write: {within: 5s, named_in: error}
    response:
      status: [403, 404]
      body: 'namespaces \S+ not found|serviceaccount \S+ not found|no PriorityClass with name|is forbidden: User '

  # A new custom resource's path is served once its definition is established.
  - name: kubernetes-new-definition
    safe_to_resend: true
    after_write: 10s
    request: {method: [POST, PUT, PATCH], path: '/apis/[^/]+\.[^/]+/v\d'}
    response: {status: 404, body: '\A404 page not found|the server could not find the requested resource'}

  # An admission plugin's caches are still filling, or a new quota has not been counted yet.
  - name: kubernetes-admission-not-ready
    safe_to_resend: true
    response:
      status: [403, 500]
      body: 'is forbidden: (not yet ready to handle request|status unknown for quota)|resource quota evaluat(ion timed out|es timeout)'

  # The object lacked a token, an address or a name of its own, so it was not stored.
  - name: kubernetes-not-allocated
    safe_to_resend: true
    request: {method: POST}
    response:
      status: [409, 500, 504]
      body:
        - 'retry after the token is automatically created'
        - 'cannot allocate resources of type \w+ at this time'
        - 'the server was not able to generate a unique name'

  # The name is free once the old object's finalizers have run.
  - name: kubernetes-being-deleted
    safe_to_resend: true
    request: {method: POST}
    response: {status: 409, body: 'object is being deleted: '}

  # The kubelet was not reached, so no command ran.
  - name: kubernetes-kubelet-unreachable
    safe_to_resend: true
    request: {path: '/pods/[^/]+/(exec|attach|log|portforward)$'}
    response:
      status: [500, 503]
      body: 'error dialing backend: |No agent available'
      not: {body: 'x509: '}

  # The server lost etcd or a conversion webhook, perhaps after the write.
  - name: kubernetes-backend-lost
    response:
      status: 500
      body:
        - 'rpc error: code = (Unavailable|DeadlineExceeded)|transport is closing'
        - 'conversion webhook for .*(no endpoints available|connection refused|i/o timeout|context deadline exceeded|: EOF)'

  # client-go resends any method after a 5xx with Retry-After. A 503 means that nothing ran; a 500
  # or 504 is a timeout, after which a create may still land.
  - name: kubernetes-retry-later
    safe_to_resend: true
    response:
      status: 503
      headers: {Retry-After: '\d+'}

  - name: kubernetes-server-timeout
    response:
      status: 500
      headers: {Retry-After: '\d+'}

routes:
  - name: kubernetes-health-check
    request: {path: '^/(healthz|livez|readyz)(/|$)'}
    gate: false
    max_attempts: 1

  # A WebSocket exec is a GET that runs a command.
  - name: kubernetes-exec
    request: {path: '/pods/[^/]+/(exec|attach)$'}
    idempotent: false

  # These writes are conditional: if the first attempt landed, the second gets a 409.
  - name: kubernetes-conditional-write
    request:
      method: [PUT, PATCH, DELETE]
      body:
        - '"resourceVersion"\s*:\s*"\d|"preconditions"\s*:\s*\{\s*"'
        - '(?m)(^|[{,])\s*resourceVersion: ["\x27]?\d' # YAML
        - 'resourceVersion[\x41-\x57\x61-\x77]\d' # CBOR
        - '"/metadata/resourceVersion"' # JSON Patch
        - '(?s)\Ak8s\x00.{4,80}DeleteOptions\x12[\x80-\xff]*[\x00-\x7f](\x08[\x80-\xff]*[\x00-\x7f])?\x12' # protobuf
    idempotent: false

  # A protobuf update whose resourceVersion is empty, such as the one in which helm records a release.
  - name: kubernetes-protobuf-replace
    request:
      method: PUT
      body: |-
        (?sx) \A k8s\x00
        \x0a. \x0a.[\w./-]+ \x12.\w+           # apiVersion, kind
        \x12[\x80-\xff]*[\x00-\x7f]            # the object
        \x0a[\x80-\xff]*[\x00-\x7f]            # its metadata
        \x0a[\x80-\xff]*[\x00-\x7f][!-~]+      # name
        \x12.[!-~]* \x1a.[a-z0-9-]* \x22\x00   # generateName, namespace, selfLink
        \x2a(\x00|\x24[0-9a-f-]{36})           # uid
        \x32\x00                               # resourceVersion
    idempotent: true

  # Any other is taken to be conditional.
  - name: kubernetes-protobuf-update
    request:
      method: PUT
      headers: {Content-Type: 'application/vnd\.kubernetes\.protobuf.*'}
    idempotent: false

  - name: kubernetes-server-side-apply
    request:
      method: PATCH
      headers: {Content-Type: 'application/apply-patch\+.*'}
    idempotent: true

  # Token and access reviews store nothing.
  - name: kubernetes-review
    request: {method: POST, path: '^/apis/auth(entication|orization)\.k8s\.io/.*reviews$'}
    idempotent: true

  # Any other PUT replaces an object, and a DELETE names one.
  - name: kubernetes-replace-or-delete
    request: {method: [PUT, DELETE], path: '/(api/v1|apis/[^/]+/v\d\w*)/'}
    idempotent_methods: true
