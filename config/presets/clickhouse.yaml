# ClickHouse over HTTP.
#
# Most errors are a 500, and the number in X-ClickHouse-Exception-Code decides. The Java client resends
# any statement on 15 of them. An INSERT that fails may have written some of its blocks, so abide resends
# one only on those that are usually raised before the first, and never if it reports written rows or reads its
# rows from a SELECT.
#
# Sources:
#   ClickHouse/clickhouse-java: client-v2, ServerException.java
#   ClickHouse/ClickHouse: src/Server/HTTP/exceptionCodeToHTTPStatus.cpp, MergeTreeData.cpp
# Not checked against a source: the codes that the Java client does not list.
# Nor were the signs in `recognize`.
description: ClickHouse with too many parts or queries, or a read-only replica; SELECTs sent as POST.
deadline: 25s # the JavaScript client waits 30 s
client_timeout: 30s

hosts: '*.clickhouse.cloud'
env:
  - {name: CLICKHOUSE_URL, scheme: http}

recognize:
  - response: {headers: {X-ClickHouse-Summary: '.+'}}
  - response: {headers: {X-ClickHouse-Exception-Code: '\d+'}}
  - response: {body: '\ACode: \d+[.,] .*DB::\w*Exception'}

readiness:
  passes: 1
  probes:
    - path: /ping

rules:
  # These share their numbers with errors that pass.
  - name: clickhouse-permanent
    action: pass
    response:
      message:
        - too many partitions for single INSERT block
        - memory limit (for query) exceeded
        - query memory limit exceeded
        - quota for user*has been exceeded

  - name: clickhouse-refused
    safe_to_resend: true
    request: &not-block-by-block
      not:
        - {query: '(?i)(^|&)query=[^&]*insert[^&]*select'}
        - {body: '(?i)\binsert\s+into\b[^;\x27\x22]*\bselect\b'}
    response:
      headers:
        X-ClickHouse-Exception-Code:
          - '202' # TOO_MANY_SIMULTANEOUS_QUERIES
          - '242' # TABLE_IS_READ_ONLY
          - '252' # TOO_MANY_PARTS
          - '285' # TOO_FEW_LIVE_REPLICAS
          - '286' # UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
          - '517' # CANNOT_ASSIGN_ALTER
          - '692' # TOO_MANY_MUTATIONS
          - '745' # SERVER_OVERLOADED
      not: &further-in
        # Raised by a view or by another shard, after this table may have been written.
        - {message: [while pushing to view, received from]}
        - {headers: {X-ClickHouse-Summary: '.*"written_rows":"[1-9].*'}}

  # Old servers, and some proxies, leave the header out.
  - name: clickhouse-refused-in-body
    safe_to_resend: true
    request: *not-block-by-block
    response:
      body: '\ACode: (202|242|252|285|286|517|692|745)\b'
      not: *further-in

  # The query ran into its own time limit. It may do better on a quieter server, but not for long.
  - name: clickhouse-timeout
    max_attempts: 2
    response:
      headers: {X-ClickHouse-Exception-Code: '159'}

  - name: clickhouse-failed
    response:
      headers:
        X-ClickHouse-Exception-Code:
          - '3' # UNEXPECTED_END_OF_FILE
          - '202|242|252' # as above, further in
          - '203' # NO_FREE_CONNECTION
          - '209' # SOCKET_TIMEOUT
          - '210' # NETWORK_ERROR
          - '225' # NO_ZOOKEEPER
          - '241' # MEMORY_LIMIT_EXCEEDED, for the whole server
          - '279' # ALL_CONNECTION_TRIES_FAILED
          - '369' # ALL_REPLICAS_ARE_STALE
          - '425' # SYSTEM_ERROR
          - '439' # CANNOT_SCHEDULE_TASK
          - '473' # DEADLOCK_AVOIDED
          - '999' # KEEPER_EXCEPTION

routes:
  # A GET is always read-only. A POST's statement is its `query`, followed by its body.
  - name: clickhouse-read-in-query
    request:
      method: POST
      query: '(?i)(^|&)query=(\+|%20|%0A|%28|\()*(select|with|show|desc|describe|exists|explain)(\b|%)'
      not: [{query: '(?i)insert(\+|%20|%0A|%2F%2A|/\*)'}, {body: '(?i)\binsert(\s+into\b|\s*(/\*|--))'}]
    idempotent: true

  - name: clickhouse-read-in-body
    request:
      method: POST
      body: '(?is)\A(\s|\(|--[^\n]*\n|/\*([^*]|\*+[^*/])*\*+/)*(select|with|show|desc|describe|exists|explain)\b'
      not: [{query: '(^|&)query=[^&]'}, {body: '(?i)\binsert(\s+into\b|\s*(/\*|--))'}]
    idempotent: true
