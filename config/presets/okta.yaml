# The Okta management API.
#
# An error is {"errorCode", "errorSummary", "errorCauses"}. Most 409s and 423s are permanent, so the
# code decides.
#
# Sources:
#   okta/okta-management-openapi-spec: the PUT operations
#   okta/okta-developer-docs: packages/@okta/vuepress-site/data/error-codes.json
#   okta/terraform-provider-okta: okta/services/idaas/resource_okta_group_rule.go,
#     resource_okta_user_custom_schema_property.go, and issue 2151
# Not checked against a source: the wording of errors just after a write.
description: Okta rate limits, policy locks and objects that are still being set up.
deadline: 90s # a rate limit's window is a minute

hosts: ['*.okta.com', '*.oktapreview.com', '*.okta-emea.com', '*.okta-gov.com']
env:
  - {name: OKTA_CLIENT_ORGURL}

rules:
  # Texts and calls, counted over a day or a month.
  - name: okta-quota-spent
    action: pass
    response:
      code: [E0000146, E0000147, E0000150, E0000151, E0000186, E0000204, E0000205]

  # The person has just been sent a code, and should not get another.
  - name: okta-recently-sent
    action: pass
    response:
      code: [E0000109, E0000118, E0000133]

  # The limit on concurrent requests reports a limit of 0, and clears long before the reset time.
  - name: okta-rate-limit
    safe_to_resend: true
    response:
      status: 429
      not: {headers: {X-Rate-Limit-Limit: '0'}}
    delay: {header: X-Rate-Limit-Reset, format: epoch}

  - name: okta-busy
    safe_to_resend: true
    response:
      code:
        - E0000010 # read-only mode
        - E0000112 # the user is still being activated
        - E0000239 # policy priorities are being reconciled
        - E0000249 # group rules are still being set up
        - E0000253 # the user type is still being initialized
        - E0000254 # another request for this email template
        - E0000268 # another request for these role assignments

  - name: okta-group-rule-locked
    safe_to_resend: true
    request: {path: '/groups/rules/'}
    response: {status: 423}

  # A profile attribute of the same name was just deleted. The words are among the causes.
  - name: okta-schema-clean-up
    safe_to_resend: true
    response: {status: 400, body: 'Wait until the data clean up process finishes'}

  # A new user, group or application has not reached every node.
  - name: okta-just-created
    safe_to_resend: true
    after_write: 20s
    request: {method: [POST, PUT, PATCH]}
    response:
      status: 404
      code: E0000007

  # A name stays taken for a moment after its owner is deleted.
  - name: okta-name-just-freed
    safe_to_resend: true
    after_delete: 10s
    request: {method: POST}
    response: {status: 400, body: already exists}

  - name: okta-server-error
    deadline: 30s
    response: {status: 500}

routes:
  - name: okta-post-read
    request: {method: POST, path: ['/v1/introspect$', '/v1/userinfo$', '/api/v1/policies/simulate$']}
    idempotent: true

  # The first DELETE deactivates a user, and a second deletes the user for good.
  - name: okta-delete-user
    request: {method: DELETE, path: '/api/v1/users/[^/]+/?$'}
    idempotent: false

  # Each of these replaces an object or adds a member.
  - name: okta-replacing-put
    request:
      method: PUT
      path: '^/api/v1/(apps|groups|users|policies|zones|authorizationServers|idps|trustedOrigins|brands|iam)/'
    idempotent_methods: true

  - name: okta-delete
    request: {method: DELETE, path: '^/api/v1/'}
    idempotent_methods: true
