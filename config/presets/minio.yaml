# MinIO: its S3 and admin APIs.
#
# A signature covers the Host header, so use `intercept`, or `preserve_host` with a `url`.
#
# Sources:
#   minio/minio: cmd/api-errors.go, cmd/healthcheck-handler.go
#   minio/minio-go: retry.go
# Not checked against a source: the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: MinIO while it starts, throttles or lacks a quorum of drives.
deadline: 50s # boto3 and minio-go wait 60 s
client_timeout: 60s

hosts: play.min.io
env:
  - {name: MINIO_ENDPOINT, scheme: http, ignore_path: true}

recognize:
  - response: {headers: {Server: 'MinIO.*'}}
  - response: {code: 'XMinio*'}

# /minio/health/ready is 200 even before there is any storage.
readiness:
  passes: 1
  probes:
    - path: /minio/health/cluster

rules:
  - name: minio-health
    action: pass
    request: {path: '^/minio/health/'}
    response: {status: 400-599}

  - name: minio-quota-spent
    action: pass
    response:
      code: [XMinioStorageFull, XMinioAdminBucketQuotaExceeded]

  # Turned away before the object was touched. Under a 503, RequestTimeout is a lock that was not free.
  - name: minio-refused
    safe_to_resend: true
    response:
      status: 503
      code:
        - XMinioServerNotInitialized
        - XMinioIAMNotInitialized
        - XMinioBucketMetadataNotInitialized
        - RequestLimitExceeded
        - RequestThrottled
        - Throttling*
        - ServerBusy
        - SlowDown
        - RequestTimeout

  # SlowDownWrite is a lost quorum, and some drives may have the write.
  - name: minio-server-error
    deadline: 30s
    response:
      code: [InternalError, RequestTimeout, SlowDownRead, SlowDownWrite, XMinioAdminConfigNoQuorum]

routes:
  - name: minio-health-check
    request: {path: '^/minio/health/'}
    gate: false
    max_attempts: 1

  # S3 Select.
  - name: minio-post-read
    request: {method: POST, query: '(^|&)select(=|&|$)'}
    idempotent: true

  # Each call makes a new access key.
  - name: minio-new-key
    request: {method: PUT, path: '^/minio/admin/v\d+/(idp/ldap/)?add-service-account$'}
    idempotent: false

  # Every PUT of S3 replaces an object, a part or a setting.
  - name: minio-replacing-put
    request: {method: PUT, not: {path: '^/minio/'}}
    idempotent_methods: true

  - name: minio-delete
    request: {method: DELETE}
    idempotent_methods: true
