# The Datadog API.
#
# An error is {"errors": [TEXT]}, or a list of JSON:API objects.
#
# Sources:
#   DataDog/datadog-api-client-python: the PUT operations
#   DataDog/terraform-provider-datadog: datadog/resource_datadog_monitor.go,
#     datadog/fwprovider/resource_datadog_appsec_waf_custom_rule.go, _exclusion_filter.go
# Not checked against a source: the list of reads, and datadog-quota-spent.
# Nor were the wording of errors just after a write.
description: Datadog rate limits and concurrent changes, with searches and queries treated as reads.
deadline: 50s # the Terraform provider retries for 60 s

hosts:
  - api.datadoghq.com
  - api.*.datadoghq.com
  - api.datadoghq.eu
  - api.ddog-gov.com
env:
  - {name: DD_HOST}
  - {name: DATADOG_HOST}

rules:
  - name: datadog-quota-spent
    action: pass
    response:
      status: 4xx
      message: [daily quota, quota reached, quota exceeded, maximum number of]

  # The header is the seconds to wait. An hourly limit does not fit the deadline, and is handed over.
  - name: datadog-rate-limit
    safe_to_resend: true
    response: {status: 429}
    delay: {header: X-RateLimit-Reset, format: seconds}

  # The loser of a race was turned away.
  - name: datadog-concurrent-change
    safe_to_resend: true
    response:
      status: [400, 409]
      message: [concurrent, another * in progress, already in progress]
      not: &permanent {message: [maximum, version, internal]}

  - name: datadog-not-yet
    response:
      status: [400, 409]
      message: [is in progress, try again later]
      not: *permanent

  # An organization's WAF rules are one document, and parallel changes collide.
  - name: datadog-waf-conflict
    safe_to_resend: true
    deadline: 30s
    request: {path: '/remote_config/products/asm/waf/'}
    response:
      status: 409
      not: {message: already exists}

  # A new monitor, role or user has not reached every service.
  - name: datadog-just-created
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [400, 404]
      message: [not found, does not exist]

  - name: datadog-server-error
    deadline: 30s
    response: {status: [500, 512]}

routes:
  - name: datadog-post-read
    request:
      method: POST
      path:
        - '/api/v2/.+/(search|aggregate)$'
        - '/api/v2/query/(timeseries|scalar)$'
        - '/api/v1/logs-queries/list$'
        - '/api/v[12]/.+/validat(e|ion)$'
    idempotent: true

  # Each of these replaces a whole object.
  - name: datadog-replacing-put
    request:
      method: PUT
      path: '/api/v[12]/(monitor|dashboard|slo|downtime|metrics|notebooks|synthetics|logs/config|security_monitoring/rules)/'
    idempotent_methods: true

  - name: datadog-delete
    request: {method: DELETE}
    idempotent_methods: true
