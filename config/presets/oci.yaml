# Container registries, and whatever else speaks the OCI distribution API.
#
# Putting a manifest twice stores one. An upload is a session: a PATCH appends to it and a PUT ends it,
# so those are resent only if they were refused. After any other failure the client starts a new one.
#
# Sources:
#   distribution/distribution: registry/api/errcode/register.go, registry/handlers/blobupload.go
#   google/go-containerregistry: pkg/v1/remote/options.go, pkg/v1/remote/transport/error.go
#   docker/hub-feedback issue 2429, dependabot/cli issue 380
# Not checked against a source: the quota phrases other than Docker Hub's.
# Nor were the signs in `recognize`.
description: Container registries' rate limits and failed pulls, without waiting out a pull quota.
deadline: 1m

hosts:
  - '*.docker.io'
  - ghcr.io
  - quay.io
  - '*.quay.io'
  - gcr.io
  - '*.gcr.io'
  - '*.pkg.dev'
  - '*.azurecr.io'
  - mcr.microsoft.com
  - '*.dkr.ecr.*.amazonaws.com'
  - public.ecr.aws
  - registry.k8s.io
  - registry.gitlab.com
  - registry.digitalocean.com

recognize:
  - request: {path: '^/v2/.+/(manifests/[^/]+|blobs/(sha\d+(:|%3A)\w+|uploads/[^/]*)|tags/list)$'}
  - {response: {headers: {Docker-Distribution-Api-Version: '.+'}}, scope: request}

readiness:
  passes: 1
  probes:
    - path: /v2/
      expect: {status: [200, 401]}

rules:
  # Docker Hub counts pulls over hours, and ECR Public counts bytes over a month.
  - name: oci-quota-spent
    action: pass
    response:
      status: [403, 429]
      message: [pull rate limit, data limit exceeded, per day, storage quota, too many failed login]

  # The same limit in reply to a HEAD, which has no body. `w` is the window in seconds.
  - name: oci-pulls-spent
    action: pass
    response:
      status: 429
      headers: {RateLimit-Remaining: '0;w=\d{4,}'}

  - name: oci-throttled
    throttling: true
    safe_to_resend: true
    response: {status: 4xx, code: TOOMANYREQUESTS}

  # The registry's health check turns requests away before any handler runs.
  - name: oci-unhealthy
    safe_to_resend: true
    response:
      status: 503
      code: UNAVAILABLE
      body: 'health check failed'

  # A blob or a manifest that was just pushed has not reached every replica.
  - name: oci-just-pushed
    safe_to_resend: true
    after_write: {within: 30s, unseen: 4s}
    request: {method: PUT, path: '/manifests/'}
    response:
      status: [400, 404]
      code: [MANIFEST_BLOB_UNKNOWN, BLOB_UNKNOWN, MANIFEST_UNKNOWN]

  # A full disk is a 500 too.
  - name: oci-server-error
    deadline: 30s
    response:
      status: [499, 500, 520-524]
      not: {body: '(?i)no space left on device|"Err"\s*:\s*28\b'}

routes:
  # This opens an empty upload, or mounts or stores a blob by its digest. An unused upload expires.
  - name: oci-start-upload
    request: {method: POST, path: '/v2/.+/blobs/uploads/?$'}
    idempotent: true

  - name: oci-post-read
    request:
      method: POST
      path: '^(/v2)?/(token|auth|oauth2/(token|exchange))/?$'
      not: {body: 'grant_type=authorization_code'} # a code works once
    idempotent: true

  - name: oci-finish-upload
    request: {method: PUT, path: '/blobs/uploads/'}
    idempotent: false

  - name: oci-manifest-or-delete
    request: {method: [PUT, DELETE], path: '/v2/.+/(manifests|blobs)/'}
    idempotent_methods: true

  - name: oci-download
    request: {method: [GET, HEAD], path: '/v2/(.+/)?(manifests|blobs)/', not: {path: '/blobs/uploads/'}}
    hedge: 5s
