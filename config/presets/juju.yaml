# The Juju controller.
#
# The API is RPC over a WebSocket. abide retries the handshake and then tunnels, so errors inside
# the frames are out of reach. Charms, tools and resources use plain HTTP.
#
# Source: juju/juju: apiserver/apiserver.go
description: Juju controller restarts, for the WebSocket handshake and plain HTTP calls.
deadline: 1m # the Go client keeps dialling for 10 min
client_timeout: 10m

# There is no `env`: clients insist on wss:// and on the controller's own CA. See config/juju.yaml.
hosts: [juju-apiserver, 'controller-service.*.svc.cluster.local:17070']

readiness:
  passes: 1
  probes:
    - path: /health
      expect: {body: '\Arunning'}

rules:
  # A health check wants the present state.
  - name: juju-health
    action: pass
    request: {path: '^/health$'}
    response: {status: 400-599}

  # Turned away before any handler runs.
  - name: juju-shutting-down
    safe_to_resend: true
    response:
      status: 503
      body: '\Aapiserver shutdown in progress'

  # The controller is still downloading the charm.
  - name: juju-not-yet-available
    response:
      status: 409
      json: {"$['error-code']": 'not yet available.*'}

routes:
  - name: juju-health-check
    request: {path: '^/health$'}
    gate: false
    max_attempts: 1
