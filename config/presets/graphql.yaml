# Any GraphQL service.
#
# Every call is a POST, and most failures come inside a 200. A query only reads, so it can be resent. A
# mutation is resent only if it was throttled before any of its fields ran, which the lack of `data` shows.
#
# Sources:
#   graphql/graphql-spec: spec/Section 7 -- Response.md
# Not checked against a source: the codes and phrases, which are those of Apollo, graphql-java and Shopify.
description: GraphQL queries that failed inside the server, and throttling inside a 200.
deadline: 25s

recognize:
  - request: {method: POST, path: '(?i)/(graphql|gql)(\.json|/v\d+)?/?$'}

rules:
  - name: graphql-throttled
    safe_to_resend: true
    throttling: true
    request: {method: POST}
    response:
      status: [200, 400]
      json: {'$.errors[*].extensions.code': '(?i)THROTTLED|RATE_?LIMIT(ED|_EXCEEDED)?|TOO_MANY_REQUESTS'}
      not: {body: '"data"\s*:'}

  - name: graphql-not-yet
    request: &query
      method: POST
      body: '"query"\s*:\s*"(\s|\\[nrt])*(query\b|fragment\b|\{)'
      not: {body: 'mutation'}
    response:
      status: 200
      body: '"errors"\s*:\s*\[\s*\{'
      json: {'$.errors[*].message': '(?is).*(rate limit|too many requests|throttled|try again later|temporarily unavailable|service unavailable).*'}

  # A bug in a resolver reads the same, hence the deadline.
  - name: graphql-server-error
    deadline: 4s
    request: *query
    response:
      status: [200, 500]
      body: '"errors"\s*:\s*\[\s*\{'
      json:
        "$.errors[*]..['message','code','errorClass']": '(?is).*(internal[ _](server[ _])?error|something went wrong|timed out).*|SERVER_ERROR|SERVICE_UNAVAILABLE|TIMEOUT'

routes:
  - name: graphql-query
    request: *query
    idempotent: true
