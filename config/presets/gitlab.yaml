# GitLab's REST and GraphQL APIs, and git over HTTP.
#
# A validation error nests its text, as in {"message": {"base": [TEXT]}}, so some rules search the
# raw body.
#
# Sources:
#   gitlabhq/gitlabhq: lib/api/api.rb
#   python-gitlab/python-gitlab: gitlab/const.py, gitlab/utils.py
#   renovatebot/renovate: lib/util/http/gitlab.ts
#   gitlabhq/terraform-provider-gitlab issues 470, 940 and 1135
# Not checked against a source: the commit status and reference update phrases, and gitlab-quota-spent.
# Nor were the signs in `recognize`, which PUTs and DELETEs may be repeated, and the wording of errors just
# after a write.
description: GitLab rate limits, resource locks, racing commits and projects that are being deleted.
deadline: 2m # python-gitlab, glab and git set no timeout

hosts: [gitlab.com, '*.gitlab-dedicated.com']
env:
  - {name: GITLAB_URL} # python-gitlab
  - {name: GITLAB_HOST} # glab
  - {name: GITLAB_BASE_URL, ignore_path: true} # Terraform
  - {name: CI_SERVER_URL}

recognize:
  - response: {headers: {X-Gitlab-Meta: '.+'}}
  - request: {headers: {Private-Token: '.+'}}
  - request: {path: '^/api/v4/(projects|groups)(/|$)'}

# A caller that is not on the monitoring allowlist gets a 404, but only once Rails is up.
readiness:
  passes: 2
  probes:
    - path: /-/readiness
      expect: {status: [200, 404]}

rules:
  - name: gitlab-health
    action: pass
    request: {path: '/-/(health|readiness|liveness)$'}
    response: {status: 400-599}

  - name: gitlab-quota-spent
    action: pass
    response:
      status: 4xx
      body: '(?i)storage (size )?limit|(compute|CI|pipeline) minutes|\b(daily|monthly) (\w+ )?limit'

  - name: gitlab-rate-limit
    safe_to_resend: true
    response:
      status: 429
      headers: {RateLimit-Reset: '\d{10}'}
    delay: {header: RateLimit-Reset, format: epoch}

  - name: gitlab-locked
    safe_to_resend: true
    response:
      status: 409
      message: [resource lock, obtain a lock, another * is in progress]

  # The same in the status line, which is where python-gitlab looks.
  - name: gitlab-locked-reason
    safe_to_resend: true
    response: {status: 409, reason: 'Resource lock'}

  # Another commit moved the branch first. A stale last_commit_id has other words.
  - name: gitlab-branch-moved
    safe_to_resend: true
    deadline: 30s
    response:
      status: 400
      message: ['could not update refs/*please refresh and try again', 'reference update*does not point to expected object']

  - name: gitlab-still-deleting
    safe_to_resend: true
    response: {status: 400, body: 'is still being deleted'}

  # A branch that was just pushed. A typo reads the same.
  - name: gitlab-new-branch
    safe_to_resend: true
    after_write: {within: 20s, unseen: 4s}
    request: {method: POST, path: '/merge_requests$'}
    response: {status: 400, body: '"source_branch"\s*:\s*\[\s*"does not exist'}

  # A new project, group or branch, whose rights and repository are set up in the background.
  - name: gitlab-just-created
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: [400, 404]
      body: '(?i)not found|does not exist|invalid reference name|you can only create or edit files when you are on a branch'

  # Whether a merge request can be merged is worked out in the background.
  - name: gitlab-mergeability-unknown
    safe_to_resend: true
    after_write: {within: 20s, unseen: 4s}
    request: {method: PUT, path: '/merge_requests/\d+/merge$'}
    response:
      status: [405, 406, 422]

  # A name stays taken for a moment after its owner is deleted.
  - name: gitlab-name-just-freed
    safe_to_resend: true
    after_delete: 10s
    request: {method: POST}
    response: {status: [400, 409], body: has already been taken}

  # A project can be created in spite of a 500, so this resends no POST.
  - name: gitlab-server-error
    deadline: 30s
    response: {status: [500, 520-530]}

routes:
  - name: gitlab-health-check
    request: {path: '/-/(health|readiness|liveness)$'}
    gate: false
    max_attempts: 1

  - name: gitlab-graphql-query
    request:
      method: POST
      path: '/api/graphql$'
      json: {'$.query': '(?s)\s*(query\b|fragment\b|\{).*'}
      not: {body: 'mutation'}
    idempotent: true

  - name: gitlab-post-read
    request:
      method: POST
      path: ['/api/v4/(markdown|projects/[^/]+/ci/lint)$', '/git-upload-pack$', '/info/lfs/objects/batch$']
    idempotent: true

  # Each makes a commit, or adds a second file to a package.
  - name: gitlab-commit
    request:
      method: [PUT, DELETE]
      path: '/api/v4/projects/[^/]+/(repository/(files|submodules)/|merge_requests/\d+/(merge|rebase)$|packages/(generic|npm|nuget)/)'
    idempotent: false

  # Each of these edits a setting. An edit of an issue or a merge request can run quick actions.
  - name: gitlab-replacing-put
    request:
      method: PUT
      path:
        - '/api/v4/(projects|groups|users)/[^/]+$'
        - '/api/v4/.+/(variables|hooks|labels|members|environments|releases|badges|integrations|services|approval_rules|pipeline_schedules)/[^/]+$'
    idempotent_methods: true

  - name: gitlab-delete
    request: {method: DELETE, path: '/api/v4/'}
    idempotent_methods: true
