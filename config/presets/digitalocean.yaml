# The DigitalOcean API. Spaces speaks S3: use `aws` for it.
#
# An error is {"id", "message"}, and the id only repeats the status, so the words decide.
#
# Sources:
#   digitalocean/openapi: the PUT operations
#   digitalocean/terraform-provider-digitalocean: digitalocean/certificate, database, project, volume,
#     vpc, vpcpeering and partnernetworkconnect
#   pulumi/pulumi-digitalocean issue 753
# Not checked against a source: the rate limit headers, and the load balancer's phrase.
# Nor were the wording of errors just after a write.
description: DigitalOcean Droplets with a pending event, and resources that are still in use.
deadline: 2m # godo sets no timeout

hosts: api.digitalocean.com
env:
  - {name: DIGITALOCEAN_API_URL}

rules:
  - name: digitalocean-quota-spent
    action: pass
    response:
      status: [403, 422, 429]
      message: [exceed your*limit, reached*limit of, maximum number of]

  # The hourly limit. The one by the minute sends Retry-After.
  - name: digitalocean-rate-limit
    safe_to_resend: true
    response:
      status: 429
      headers: {RateLimit-Remaining: '0'}
    delay: {header: RateLimit-Reset, format: epoch}

  # Another action holds the resource, and this one was turned away.
  - name: digitalocean-busy
    safe_to_resend: true
    response:
      status: [403, 409, 412, 422]
      message: [already has a pending event, processing previous actions, another * in progress, already in progress]

  - name: digitalocean-not-yet
    response:
      status: [403, 409, 412, 422]
      message: [is in progress, is still being, is not ready, try again later]

  # What was just deleted takes a while to let go.
  - name: digitalocean-still-in-use
    after_delete: {within: 1m, unseen: 4s}
    request: {method: DELETE}
    response:
      status: [403, 409, 412, 422]
      message:
        - can not delete VPC with members
        - make sure the certificate is not in use
        - being used by one or more load balancers
        - cannot delete a project with resources

  # A new cluster cannot have a replica until its first backup is made.
  - name: digitalocean-no-backup-yet
    safe_to_resend: true
    request: {method: POST, path: '/v2/databases/[^/]+/replicas$'}
    response: {status: 412}

  # A new resource has not reached every service.
  - name: digitalocean-just-created
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [404, 422]
      message: [not be found, not found, does not exist, invalid key identifiers]

  - name: digitalocean-server-error
    deadline: 30s
    response: {status: [500, 520-524]}

routes:
  - name: digitalocean-post-read
    request: {method: POST, path: '/v2/(apps/propose|registry/validate-name)$'}
    idempotent: true

  # Each of these replaces a whole object. A PUT of an app deploys it, and others resize or migrate.
  - name: digitalocean-replacing-put
    request:
      method: PUT
      path:
        - '/v2/(firewalls|load_balancers|projects|vpcs|account/keys|cdn/endpoints|kubernetes/clusters)/[^/]+$'
        - '/(records|node_pools)/[^/]+$'
        - '/v2/databases/[^/]+/(firewall|maintenance)$'
    idempotent_methods: true

  - name: digitalocean-delete
    request: {method: DELETE}
    idempotent_methods: true
