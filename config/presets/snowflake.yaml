# Snowflake: the drivers' protocol and the SQL API.
#
# Every statement is a POST. A driver resends any of them under its requestId, but marks the repeat as
# one, and abide changes no request. So a statement is resent only if it reads, or is marked already.
#
# Sources:
#   snowflakedb/snowflake-connector-python: src/snowflake/connector/network.py
#   docs.snowflake.com: developer-guide/sql-api/handling-errors, reference
# Not checked against a source: the part that retry=true and retryCount play.
description: Snowflake logins and read-only statements through an outage.
deadline: 50s # the Python connector waits 60 s
client_timeout: 60s

hosts: ['*.snowflakecomputing.com', '*.snowflakecomputing.cn']
env:
  - {name: SNOWFLAKE_HOST}

rules:
  - name: snowflake-quota-spent
    action: pass
    response:
      message: [resource monitor*exceeded its quota, free trial has ended]

  # The statement ran into its own timeout, and was cancelled.
  - name: snowflake-statement-timeout
    action: pass
    request: {path: '/api/v2/statements'}
    response: {status: 408, body: '"statementHandle"'}

  # A statement's own failure always has a code.
  - name: snowflake-no-answer
    deadline: 20s
    request: {path: '/queries/v1/query-request$'}
    response:
      status: 200
      json: {'$.success': 'false'}
      not: {json: {'$.code': '\d+'}}

  - name: snowflake-server-error
    deadline: 30s
    response: {status: 500}

routes:
  - name: snowflake-marked-repeat
    request:
      method: POST
      path: ['/api/v2/statements/?$', '/queries/v1/query-request$']
      query: '(^|&)(retry=true|retryCount=\d)'
      not: {not: {query: '(^|&)requestId=[^&]'}}
    idempotent: true

  # One statement that starts as a read does, and calls nothing that has an effect.
  - name: snowflake-read
    request:
      method: POST
      path: ['/api/v2/statements/?$', '/queries/v1/query-request$']
      json:
        "$['sqlText','statement']": '(?i)[\s(]*(select|with|show|desc|describe|explain|list|use)\b[^;]*;?\s*'
      not: {body: '(?i)system\$|nextval|(\b|\\[nt])(call|insert|update|delete|merge)\b|->>'}
    idempotent: true

  # A session that nobody uses expires. A passcode works once, and a push would ask the person twice.
  - name: snowflake-session
    request:
      method: POST
      path: '/(session/(v1/login-request|authenticator-request|heartbeat)|abort-request|statements/[^/]+/cancel)$'
      not: {body: '(?i)"passcode"|_MFA"'}
    idempotent: true
