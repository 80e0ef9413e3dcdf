# The Slack Web API.
#
# An error is a 200 with {"ok": false, "error": CODE}. Any method takes GET or POST, so only its name
# says whether it writes.
#
# Sources:
#   slackapi/slack-api-specs: web-api/slack_web_openapi_v2.json
#   slackapi/python-slack-sdk: slack_sdk/http_retry/builtin_handlers.py
description: Slack rate limits and failed reads, also inside a 200, without posting twice.
deadline: 25s # the Python SDK waits 30 s
client_timeout: 30s

hosts: [slack.com, '*.slack.com', slack-gov.com]

rules:
  - name: slack-quota-spent
    action: pass
    response:
      status: 429
      code: [message_limit_exceeded, storage_limit_reached]

  # request_timeout means that the body did not arrive whole.
  - name: slack-refused
    safe_to_resend: true
    request: {path: '^/api/'}
    response:
      status: [200, 400-599]
      json:
        '$.ok': 'false'
        '$.error': 'rate_?limited|request_timeout|team_added_to_org'

  # Part of a write may have succeeded.
  - name: slack-internal-error
    request: {path: '^/api/'}
    response:
      status: [200, 5xx]
      json:
        '$.ok': 'false'
        '$.error': 'internal_error|fatal_error|service_unavailable'

  - name: slack-server-error
    response: {status: 500}

routes:
  - name: slack-read
    request:
      path:
        - '^/api/[\w.]+\.(list\w*|info|history|replies|members|test|lookup\w*|search|get|getPermalink|getPresence)$'
        - '^/api/(search\.\w+|users\.(conversations|identity)|dnd\.teamInfo|team\.(accessLogs|billableInfo|integrationLogs))$'
    idempotent: true

  - name: slack-write
    request: {path: '^/api/'}
    idempotent: false
