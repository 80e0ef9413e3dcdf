# Grafana and Grafana Cloud.
#
# A locked SQLite database shows as a bare 500, and the object may exist all the same. So a 500 is
# retried only for an idempotent request.
#
# Sources:
#   grafana/grafana-openapi-client-go: the PUT operations
#   grafana/terraform-provider-grafana: internal/resources/cloud/resource_cloud_stack.go,
#     resource_cloud_plugin_installation.go, and issues 64 and 2176
#   grafana/grafana issue 61511
# Not checked against a source: grafana-quota-spent and grafana-loading.
# Nor were the signs in `recognize`, and the wording of errors just after a write.
description: Grafana with a locked database, and Grafana Cloud instances that are waking up.
deadline: 1m

hosts: [grafana.com, '*.grafana.net']
env:
  - {name: GRAFANA_URL}

# What answers here is a data source, or a plugin.
except:
  - {method: [POST, PUT, PATCH, DELETE], path: '/api/(datasources/proxy|plugin-proxy|(datasources|plugins)/.+/resources)/'}

recognize:
  - request: {headers: {X-Grafana-Org-Id: '.+'}}
  - request: {path: '/api/(dashboards/(db/?$|uid/)|ds/query$|datasources/(uid|name)/|v1/provisioning/)'}
  - response: {message: your instance is loading}

readiness:
  passes: 1
  probes:
    - path: /api/health

rules:
  - name: grafana-health
    action: pass
    request: {path: '/api/health$'}
    response: {status: 400-599}

  - name: grafana-quota-spent
    action: pass
    response:
      status: [403, 429]
      message: [quota reached, quota has been exceeded, series limit, too many*login attempts]

  # The gateway answers for an instance that is asleep.
  - name: grafana-loading
    safe_to_resend: true
    response: {status: 503, message: your instance is loading}

  # A stack's slug stays taken for half a minute.
  - name: grafana-stack-deleted-recently
    safe_to_resend: true
    response: {status: 409, message: deleted recently}

  # A stack changes one plugin at a time.
  - name: grafana-plugin-busy
    safe_to_resend: true
    deadline: 30s
    request: {path: '/api/instances/[^/]+/plugins(/|$)'}
    response:
      status: 409
      not: {message: already}

  # A new folder or team, whose rights are cached.
  - name: grafana-just-created
    safe_to_resend: true
    after_write: 10s
    request: {not: {method: DELETE}}
    response:
      status: [400, 403]
      message: [folder not found, folder does not exist, access denied, additional permissions]

  # From a data source, a 500 is nearly always a bad query.
  - name: grafana-server-error
    deadline: 4s
    request: {not: {path: '/api/(ds/query|datasources/proxy/)'}}
    response: {status: 500}

routes:
  - name: grafana-health-check
    request: {path: '/api/health$'}
    gate: false
    max_attempts: 1

  # PromQL and LogQL only read. Other data sources run SQL or call an API, and can write.
  - name: grafana-query
    request:
      method: POST
      path: '/api/ds/query$'
      body: '"expr"\s*:'
      not: {body: '(?i)"(rawSql|queryText|url)"'}
    idempotent: true

  - name: grafana-post-read
    request: {method: POST, path: '/api/dashboards/calculate-diff$'}
    idempotent: true

  # A repeat leaves the same dashboard, with one more line in its history.
  - name: grafana-overwrite-dashboard
    request:
      method: POST
      path: '/api/dashboards/db/?$'
      json: {'$.overwrite': 'true', '$.dashboard.uid': '.+'}
      not: {json: {'$.dashboard.uid': 'null'}}
    idempotent: true

  # Each of these replaces a whole object.
  - name: grafana-replacing-put
    request:
      method: PUT
      path: '/api/(datasources|folders|teams|orgs?|users|annotations|playlists|v1/provisioning)(/|$)'
    idempotent_methods: true

  - name: grafana-delete
    request: {method: DELETE, path: '/api/'}
    idempotent_methods: true
