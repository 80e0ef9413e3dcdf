# Hetzner Cloud.
#
# An error is {"error": {"code", "message"}}, and the code decides. RateLimit-Reset is not used: it
# gives the time to a full refill, and a request comes back every second. No POST is a read.
#
# Sources:
#   hetznercloud/hcloud-go: hcloud/error.go, hcloud/client_handler_retry.go
#   hetznercloud/terraform-provider-hcloud: internal/firewall, loadbalancer, network and server
# Not checked against a source: which PUTs and DELETEs may be repeated.
description: Hetzner Cloud resources that are locked by another action, or changed during a request.
deadline: 2m # hcloud-go sets no timeout

hosts: [api.hetzner.cloud, api.hetzner.com]
env:
  - {name: HCLOUD_ENDPOINT}
  - {name: HETZNER_ENDPOINT}

rules:
  # Unlike `locked`, resource_locked is lifted by Hetzner's support.
  - name: hetzner-quota-spent
    action: pass
    response:
      code: [resource_limit_exceeded, resource_locked, 'ca_too_many_*']

  - name: hetzner-busy
    safe_to_resend: true
    response:
      code: [conflict, locked, rate_limit_exceeded, robot_unavailable, maintenance]

  # No host had room at that moment. A server type that is sold out reads the same, hence the deadline.
  - name: hetzner-unavailable
    safe_to_resend: true
    deadline: 4s
    response: {status: 412, code: resource_unavailable}

  # A subnet that was just added. A missing one reads the same.
  - name: hetzner-new-subnet
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: POST, path: '/actions/(attach_to_network|add_subnet)$'}
    response:
      code: [no_subnet_available, vswitch_id_already_used]

  # A deleted server takes a while to let go of its firewall and its subnet.
  - name: hetzner-still-in-use
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    request: {method: [POST, DELETE], path: ['/firewalls/\d+$', '/actions/delete_subnet$']}
    response:
      errors:
        resource_in_use: '*'
        service_error: [servers are attached, network has attached resources]

  # The SDK resends any method on a timeout, though the action may have started.
  - name: hetzner-server-error
    deadline: 30s
    response: {status: 500}

routes:
  # A PUT sets a name, labels or the like. Actions are POSTs.
  - name: hetzner-replacing-put
    request:
      method: PUT
      path: '/v1/'
    idempotent_methods: true

  - name: hetzner-delete
    request: {method: DELETE}
    idempotent_methods: true
