# GitHub's REST and GraphQL APIs.
#
# Every response carries the X-RateLimit headers, permission errors included, so the body decides.
# A limit that resets after the deadline is handed over at once.
#
# Sources:
#   github/docs: content/rest/using-the-rest-api/troubleshooting-the-rest-api.md
#   octokit/plugin-throttling.js: src/index.ts
#   octokit/plugin-retry.js: src/wrap-request.ts
#   google/go-github: github/github.go, and the PUT operations that its methods name
#   cli/cli issues 4801 and 8092
# Not checked against a source: github-repository-busy, github-just-created, and the 409 in github-branch-moved.
# Nor were the signs in `recognize`, and the wording of errors just after a write.
description: GitHub primary and secondary rate limits, in REST and inside a GraphQL 200.
deadline: 3m # gh and git set no timeout; a secondary limit takes a minute or more

hosts: [github.com, api.github.com, uploads.github.com, codeload.github.com, '*.githubusercontent.com', '*.ghe.com']
env:
  - {name: GITHUB_API_URL}
  - {name: GITHUB_BASE_URL} # Terraform
  - {name: GH_HOST}

recognize:
  # GitHub Enterprise Server.
  - response: {headers: {X-GitHub-Enterprise-Version: '.+'}}
  - request: {headers: {Accept: 'application/vnd\.github.*'}}
  - response: {json: {$.documentation_url: 'https://(docs|developer)\.github\.com/.*'}}

rules:
  # The reset time means something only when nothing remains. A reply to HEAD has no body.
  - name: github-primary-rate-limit
    throttling: true
    safe_to_resend: true
    response:
      status: [403, 429]
      headers: {X-RateLimit-Remaining: '0'}
      body: '(?i)rate limit|abuse detection|\A\z'
    delay:
      - {header: X-RateLimit-Reset, format: epoch}
      - 60s

  # Without Retry-After, GitHub asks for at least a minute.
  - name: github-secondary-rate-limit
    throttling: true
    safe_to_resend: true
    response:
      status: [403, 422, 429]
      body:
        - '"message"\s*:\s*"(You have (exceeded a secondary rate limit|triggered an abuse detection)|API rate limit (already )?exceeded|was submitted too quickly")'
        - '"documentation_url"\s*:\s*"[^"]*(secondary|abuse)-rate-limits"'
    delay: 60s

  # With any data beside the error, part of a mutation may have run.
  - name: github-graphql-rate-limit
    throttling: true
    safe_to_resend: true
    request: {method: POST, path: '^(/api)?/graphql$'}
    response:
      status: 200
      json: {'$.errors[*].type': 'RATE_LIMIT(ED)?'}
      not: {json: {'$.data[?@ != null]': '(?s).*'}}
    delay:
      - {header: X-RateLimit-Reset, format: epoch}
      - 60s

  - name: github-graphql-too-quickly
    throttling: true
    safe_to_resend: true
    request: {method: POST, path: '^(/api)?/graphql$'}
    response:
      status: 200
      json: {'$.errors[*].message': 'was submitted too quickly'}
      not: {json: {'$.data[?@ != null]': '(?s).*'}}
    delay: 60s

  # GraphQL's 500. Only a query is resent: see github-graphql-query.
  - name: github-graphql-server-error
    deadline: 30s
    request: {method: POST, path: '^(/api)?/graphql$'}
    response:
      status: 200
      json: {'$.errors[0].message': '(?s)Something went wrong while executing your query.*'}

  # Another commit moved the branch while this one was being made. A `sha` that the caller gave is
  # checked again, and fails in other words.
  - name: github-branch-moved
    safe_to_resend: true
    deadline: 30s
    request: {path: '/repos/[^/]+/[^/]+/(contents/|pulls/\d+/merge$)'}
    response:
      status: [405, 409]
      message: [base branch was modified, is at * but expected]

  - name: github-graphql-branch-moved
    safe_to_resend: true
    deadline: 30s
    request:
      method: POST
      path: '^(/api)?/graphql$'
      body: 'mergePullRequest'
    response:
      status: 200
      json: {'$.errors[0].message': 'Base branch was modified.*'}
      not: {json: {'$.data[?@ != null]': '(?s).*'}}

  - name: github-repository-busy
    safe_to_resend: true
    deadline: 1m
    response:
      status: [403, 409, 422]
      body: 'repository operation is still in progress|until it is done being created|Timed out validating rule'

  # An issue or a pull request that was just opened has not reached every replica.
  - name: github-just-created
    safe_to_resend: true
    after_write: {within: 20s, unseen: 4s}
    request: {method: POST, path: '/(issues|pulls)/\d+/(labels|assignees|requested_reviewers)$'}
    response: {status: 422, body: 'Could not resolve to a node with the global id'}

  # The same, of a new repository, team, branch, commit or release. A read is left to `general`: tools
  # ask a new repository for many things that it lacks.
  - name: github-new-resource
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [404, 409, 422]
      body: '(?i)not found|does not exist|could not resolve to|no (commit|ref) found|repository is empty'

  # A branch or a commit often comes from a push, in which abide sees no names.
  - name: github-new-ref
    safe_to_resend: true
    after_write: {within: 20s, unseen: 4s}
    request: {not: {method: DELETE}}
    response:
      status: [404, 422]
      body: 'No commits between|No commit found for|Reference update failed|"field"\s*:\s*"(head|base)"\s*,\s*"code"\s*:\s*"invalid"'

  # Nobody pushes to a repository to see whether it is there.
  - name: github-push-to-new-repository
    after_write: {within: 20s, unseen: 4s}
    request: {method: GET, query: '^service=git-receive-pack$'}
    response: {status: 404}

  - name: github-graphql-new-resource
    safe_to_resend: true
    after_write: 20s
    request: {method: POST, path: '^(/api)?/graphql$'}
    response:
      status: 200
      json: {'$.errors[0].message': 'Could not resolve to .*'}
      not: {json: {'$.data[?@ != null]': '(?s).*'}}

  # Whether a pull request can be merged is worked out in the background.
  - name: github-mergeability-unknown
    safe_to_resend: true
    after_write: {within: 20s, unseen: 4s}
    request: {method: PUT, path: '/pulls/\d+/merge$'}
    response: {status: 405, message: pull request is not mergeable}

  # A name stays taken for a moment after its owner is deleted.
  - name: github-name-just-freed
    safe_to_resend: true
    after_delete: 10s
    request: {method: POST}
    response: {status: 422, body: name already exists}

  # A request that is too expensive fails this way every time, hence the deadline.
  - name: github-server-error
    deadline: 1m
    response: {status: [500, 502, 504]}

routes:
  - name: github-graphql-query
    request:
      method: POST
      path: '^(/api)?/graphql$'
      body: '"query"\s*:\s*"(\s|\\[nrt])*(query\b|fragment\b|\{)'
      not: {body: 'mutation'}
    idempotent: true

  # These make a commit, and fail on a repeat because the SHA has moved.
  - name: github-commit
    request:
      method: [PUT, DELETE]
      path: '/repos/[^/]+/[^/]+/(contents/|pulls/\d+/(merge|update-branch)$)'
    idempotent: false

  - name: github-git-fetch
    request: {method: POST, path: '/git-upload-pack$'}
    idempotent: true

  # A blob or a tree is named by its content.
  - name: github-post-read
    request:
      method: POST
      path: ['^(/api/v3)?/markdown(/raw)?$', '/info/lfs/objects/batch$', '/repos/[^/]+/[^/]+/git/(blobs|trees)$']
    idempotent: true

  # Each of these sets a value or a membership.
  - name: github-replacing-put
    request:
      method: PUT
      path:
        - '/(secrets|environments|memberships|collaborators|rulesets|permissions|protection|topics|labels|lock|pages|starred|subscription|vulnerability-alerts|automated-security-fixes)(/|$)'
        - '/teams?/[^/]+/repos/'
    idempotent_methods: true

  - name: github-delete
    request: {method: DELETE}
    idempotent_methods: true
