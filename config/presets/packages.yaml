# Package indexes and repository managers: Python, npm, Cargo, Maven, NuGet, Nexus and Artifactory.
#
# A version can be published once. If the first attempt landed, a second fails as a duplicate and
# hides the success, so a publish is resent only if it was refused. That leaves out npm's "Failed to
# save packument", after which the version is often there.
#
# Sources:
#   pypi/warehouse: warehouse/forklift/legacy.py, warehouse/views.py
#   rust-lang/crates.io: src/rate_limiter.rs, src/controllers/krate/publish.rs
#   npm/cli issue 7376, ckeditor/ckeditor5 issue 16625
# Not checked against a source: packages-starting.
# Nor were the signs in `recognize`, which PUTs and DELETEs may be repeated, and the wording of errors just
# after a write.
description: Package indexes' failed downloads and rate limits, without publishing twice.
deadline: 12s # pip waits 15 s
client_timeout: 15s

# There are no `hosts`: an index or a mirror is known by one of these, or by its clients' requests.
env:
  - {name: PIP_INDEX_URL, ignore_path: true}
  - {name: UV_DEFAULT_INDEX, ignore_path: true}
  - {name: UV_INDEX_URL, ignore_path: true}
  - {name: TWINE_REPOSITORY_URL, ignore_path: true}
  - {name: NPM_CONFIG_REGISTRY, ignore_path: true}
  - {name: npm_config_registry, ignore_path: true}

recognize:
  - request:
      headers: {User-Agent: '(pip|uv|twine|[pP]oetry|pdm|p?npm|yarn|Bun|cargo|Apache-Maven|Gradle|NuGet|conda|mamba|bundler|Ruby, RubyGems|Composer|Debian APT-HTTP|libdnf)[/ ].*'}
    scope: request
  - request:
      method: [GET, HEAD]
      path: '\.(whl|crate|gem|nupkg|conda|deb|rpm|apk|pom|jar)$|/-/[^/]+\.tgz$|/@v/[^/]+$|/(repodata\.json(\.zst)?|maven-metadata\.xml|index\.yaml)$|^/v1/(providers|modules)/.+/(versions$|download)'

# Nexus's check and Artifactory's. Any other index answers 404 once it is up.
readiness:
  passes: 1
  probes:
    - path: /service/rest/v1/status
      expect: {status: [2xx, 3xx, 401, 403, 404]}
    - path: /artifactory/api/system/ping
      expect: {status: [2xx, 3xx, 401, 403, 404]}

rules:
  - name: packages-quota-spent
    action: pass
    response:
      status: [403, 429]
      message: [too many new projects, in the last 24 hours, usage limit, quota exceeded]

  # The same in the status line, which is where twine looks.
  - name: packages-project-quota
    action: pass
    response: {status: 429, reason: 'Too many new projects'}

  # Artifactory and Nexus, before they serve any repository.
  - name: packages-starting
    safe_to_resend: true
    response:
      status: 503
      message: [artifactory is starting, nexus*is starting]

  # An index takes a while to list what was just published.
  - name: packages-just-published
    after_write: {within: 20s, same_host: true}
    request: {method: [GET, HEAD], not: {path: '/maven-metadata\.xml'}}
    response: {status: 404}

  # A CDN turns away a few anonymous downloads from shared addresses. A lasting refusal reads the same.
  - name: packages-turned-away
    max_attempts: 3
    request: {method: [GET, HEAD], not: {headers: {Authorization: '.+'}}}
    response: {status: 403, headers: {Content-Type: 'text/html.*'}}

  - name: packages-server-error
    response: {status: [500, 520-524, 530]}

routes:
  # Audits, searches and git fetches of an index.
  - name: packages-post-read
    request:
      method: POST
      path: ['/-/npm/v1/security/(advisories/bulk|audits(/quick)?)$', '/api/search/aql$', '/git-upload-pack$']
    idempotent: true

  # A snapshot, an index file or a tag may be overwritten.
  - name: packages-overwrite
    request:
      method: PUT
      path: &overwritable ['-SNAPSHOT/', '/maven-metadata\.xml(\.\w+)?$', '/-/package/.+/dist-tags/']
    idempotent_methods: true

  - name: packages-publish
    request: {method: PUT, not: {path: *overwritable}}
    idempotent: false

  - name: packages-download
    request: {method: [GET, HEAD]}
    hedge: 5s
