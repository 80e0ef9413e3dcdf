# Azure Resource Manager, Microsoft Graph, Key Vault and Azure Storage.
#
# Only the outermost code decides: the details of a failed deployment can name a transient one.
#
# Azure Service Operator also retries other missing resources, unregistered providers, locks, quotas and
# denied access, since it never gives up. Those wait for a person or for the SDK, so they pass.
#
# Sources:
#   azure-core 1.41.0 (PyPI): azure/core/pipeline/policies/_retry.py, polling/base_polling.py
#   hashicorp/go-azure-sdk: sdk/client/client.go, sdk/client/resourcemanager/errors.go
#   hashicorp/terraform-provider-azurerm and -azuread (August 2026): the retries in internal/services/
#   Azure/azure-service-operator: errorclassification/error_classifier.go, and ten of the
#     resources' own classifiers
#   Azure/ARO-RP: pkg/util/azureclient/azuresdk/common/faultinjection.go
#   cloudfoundry/bosh-azure-cpi-release issue 179, Azure/avdaccelerator issue 76
#   cilium/cilium issue 25944, DNSControl/dnscontrol issue 4363, terraform-provider-azurerm issue 26224
# Not checked against a source: the Storage, App Service and quota codes, most of the wording in
# azure-resource-busy, and the codes in azure-still-in-use.
# Nor were which PUTs and DELETEs may be repeated, and the wording of errors just after a write.
description: Azure operations in progress, directory replication lag and throttling.
deadline: 4m # azure-core waits 300 s
client_timeout: 5m
error_members: {error: {code: ProxyError, message: '{{message}}'}}
rewrite_urls: [Azure-AsyncOperation, Operation-Location]

hosts:
  - management.azure.com
  - management.usgovcloudapi.net
  - management.chinacloudapi.cn
  - graph.microsoft.com
  - graph.microsoft.us
  - login.microsoftonline.com
  - '*.vault.azure.net'
  - '*.managedhsm.azure.net'
  - '*.azconfig.io'
  - '*.core.windows.net'
  - '*.core.usgovcloudapi.net'
  - '*.core.chinacloudapi.cn'
  - '*.servicebus.windows.net'
env:
  - {name: ARM_METADATA_HOSTNAME}
  - {name: AZURE_STORAGE_SERVICE_ENDPOINT}

# What answers here is a customer's own code: a Relay's listener, a function, a workflow or a custom provider.
except:
  - {host: '\.servicebus\.windows\.net$', not: {path: '/messages(/|$)'}, method: [POST, PATCH]}
  - path: '(?i)/hostruntime/|/triggers/[^/]+/(run|paths/)|/Microsoft\.CustomProviders/resourceProviders/[^/]+/'

rules:
  # ---- Quotas and capacity

  - name: azure-quota-spent
    action: pass
    response:
      status: 429
      errors:
        '*QuotaExceeded': '*'
        InsufficientQuota: '*'
        insufficient_quota: '*'
        SubscriptionIsOverQuotaForSku: '*'
        ClusterMoratoriumInEffect: '*' # Event Hubs, for four hours
        '*': [without additional quota, exceeding approved * quota, Out of call volume quota]

  # The caller does better to try another region or size.
  - name: azure-no-capacity
    action: pass
    response:
      status: [409, 429, 503]
      errors:
        ServiceUnavailable: currently experiencing high demand
        SkuNotAvailable: '*'
        '*AllocationFailed': '*'

  # ---- Another change is under way

  # Another operation holds the resource, and this one was turned away.
  - name: azure-operation-in-progress
    throttling: false
    safe_to_resend: true
    response:
      status: [400, 409, 412, 423, 429]
      code:
        - '*OperationInProgress'
        - '*OperationInProgressError'
        - '*NotAllowedWhenUpdatingOrDeleting'
        - '*IsBusy'
        - ConcurrentFederatedIdentityCredentialsWrites*
        - ConcurrentTenantRequest*
        - ConflictingConcurrentWriteNotAllowed
        - Conflicting*Operation
        - DeploymentActive
        - Directory_ConcurrencyViolation
        - ElasticPoolBusy
        - RetryableError*
        - ServerBusy
        - ServiceBusy
        - ServiceLocked
        - StorageAccountIsNotProvisioned
        - TransientError
        - UpdateSloInProgress
    delay: {body: 'can be retried in (\d+) seconds', format: seconds}

  # Cancelled part-way, so only an idempotent request is resent.
  - name: azure-superseded
    response:
      status: 409
      code: [CanceledAndSupersededDueToAnotherOperation, OperationPreempted]

  # A resource that this one refers to is still updating. One that has failed stays failed.
  - name: azure-dependency-updating
    throttling: false
    safe_to_resend: true
    deadline: 2m
    response:
      status: [400, 409, 429]
      code: ReferencedResourceNotProvisioned
      not: {message: [is in Failed state, is in Deleting state]}

  # Key Vault can purge an object only once it has finished deleting it.
  - name: azure-vault-still-deleting
    request: {method: DELETE, path: '^/deleted(secrets|keys|certificates)/'}
    response:
      status: 409
      errors: {ObjectIsBeingDeleted: '*', Conflict: is currently being deleted}

  # The name is free once the deletion ends.
  - name: azure-still-deleting
    safe_to_resend: true
    deadline: 2m
    request: {method: [PUT, POST]}
    response:
      status: 409
      code: [ContainerBeingDeleted, QueueBeingDeleted, ServiceDeleting, ShareBeingDeleted, TableBeingDeleted, ObjectIsBeingRecovered]

  # Most providers use a generic code such as Conflict, and say the rest in the message. Resource
  # Manager reports a failure after it has accepted a change in the operation's status, not with a 4xx.
  - name: azure-resource-busy
    safe_to_resend: true
    response:
      status: [400, 409, 412, 422, 423]
      code: '*'
      message:
        - another operation
        - another * operation is
        - another * operation (*) is
        - another request is
        - another update
        - in progress
        - in-progress
        - an ongoing
        - a pending operation
        - conflicting operation
        - conflicting request
        - operation is currently
        - concurrent request
        - concurrent operation
        - concurrent update
        - parallel operations
        - exclusive lock
        - exclusive access
        - is busy
        - currently being updated
        - currently being modified
        - currently being provisioned
        - is still being
        - is being modified
        - provisioning in transition
        - is being updated
        - is being provisioned
        - is transitioning
        - in a transitioning state
        - is not ready
        - not yet ready
        - exponential backoff
        - state is not terminal
        - not in a terminal
        - Etag conflict
        - There was a conflict while
        - try again later
        - retry later
        - try again in a few
        - try again after some
        - retry after some
        - retry in a few
        - retry the operation later
        - retry the request later
        - wait for * to complete
        - wait for * to finish
        - wait briefly and retry
        - Please retry after backup transfer is complete
      not: &permanent
        - code:
            - CanceledAndSupersededDueToAnotherOperation
            - OperationPreempted
            - DeploymentFailed
            - InvalidTemplate*
            - ScopeLocked
            - '*QuotaExceeded'
            - '*AlreadyExists'
            - '*NotAvailable'
        - message: [is in Failed state, in 'Failed' state, quota, already exists, internal error, internal server error, unexpected error, timed out, not in progress, no * in progress]
        - message: [was saved, was accepted, was submitted, were created, partial]

  # The resource is on its way to a state in which it takes the call.
  - name: azure-changing-state
    safe_to_resend: true
    deadline: 2m
    response:
      status: [400, 409, 412, 422, 423]
      code: '*'
      body: |-
        (?ix) \b (provisioning\ ?)? state (\ (is|of|currently))* [\ :=\\"']+ (accepted|(creat|updat|provision|upgrad|scal|activat|transition)ing) \b
          | \b in \ (an?\ |the\ )? [\\"']* (accepted|(creat|updat|provision|upgrad|scal|activat)ing) [\\"']* \ (provisioning\ )? state
      not: *permanent

  # One that has failed reads the same.
  - name: azure-not-succeeded
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response:
      status: [400, 409]
      message: [not in succeeded, not in a succeeded, not in the succeeded, "not in 'succeeded'"]
      not: [{message: [failed, deleting]}]

  # API Management raises this among its own writes. With If-Match, it is the caller's to solve.
  - name: azure-unasked-precondition
    request:
      path: '(?i)/providers/Microsoft\.ApiManagement/'
      not: {headers: {If-Match: '.+'}}
    response: {status: 412}
    deadline: 1m

  # ---- Something new has not arrived everywhere yet. A typo reads the same, so these wait long only for
  # what was just written.

  - name: azure-principal-propagation
    safe_to_resend: true
    after_write: {within: 2m, unseen: 4s}
    response:
      status: 400
      errors:
        PrincipalNotFound: '*'
        InvalidPrincipalId: does not exist
        BadRequest: was not found in the AAD tenant

  - name: azure-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response:
      status: [400, 403, 404, 409]
      errors:
        BadParameter: [Unkown role definition, Unknown role definition]
        BadRequest:
          - referenced resource*was not found
          - Scope * does not exist
          - The provided credentials have insufficient access
          - is not associated with the AFDX profile*is in a invalid provisioning state
        CustomKubeletIdentityMissingPermissionError: '*'
        DependentResourceNotFound: '*'
        FailedIdentityOperation: '*'
        InvalidResourceReference: '*'
        InvalidSubscriptionRegistrationState: '*'
        WorkspaceNotFound: '*'
        '*': It may take a few minutes after starting a VM

  - name: azure-new-parent
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: PUT}
    response: {status: 404, code: ParentResourceNotFound}

  - name: azure-role-assignment-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: PUT, path: '(?i)/providers/Microsoft\.Authorization/roleAssignments/'}
    response:
      status: [400, 403]
      code: [LinkedAuthorizationFailed, RoleDefinitionDoesNotExist]

  # The directory behind Microsoft Graph has replicas.
  - name: azure-graph-replication
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {method: [POST, PUT, PATCH], path: '^/(v1\.0|beta)/'}
    response:
      status: [400, 403, 404]
      errors:
        RoleNotFound: '*'
        SubjectNotFound: '*'
        '*':
          - does not exist or one of its queried reference-property objects are not present
          - of the service principal does not reference a valid application object
          - the backing application of the service principal being created must in the local tenant
          - Not a valid reference update
          - Permission (scope or role) cannot be deleted or updated unless disabled first
          - One or more property values specified are invalid

  - name: azure-graph-synchronization
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request: {path: '^/(v1\.0|beta)/servicePrincipals/[^/]+/synchronization/'}
    response: {status: [403, 409], not: *permanent}

  - name: azure-new-object
    safe_to_resend: true
    after_write: 1m
    request: {not: {method: DELETE}}
    response:
      status: [400, 404]
      code: [Request_ResourceNotFound, ResourceGroupNotFound, ParentResourceNotFound, SubscriptionNotFound, RoleDefinitionDoesNotExist]

  # To a read, this message also names the resource group, which may be the only thing that is new.
  - name: azure-new-resource
    safe_to_resend: true
    after_write: 30s
    request: {method: [POST, PUT, PATCH]}
    response: {status: [400, 404], code: ['*NotFound']}

  - name: azure-new-resource-read
    after_write: {within: 30s, named_in: url}
    request: {method: [GET, HEAD]}
    response: {status: 404}

  # A role that was just assigned, or an access policy that was just set.
  - name: azure-new-rights
    safe_to_resend: true
    after_write: 1m
    response:
      status: 403
      errors:
        AuthorizationFailed: '*'
        LinkedAuthorizationFailed: '*'
        AuthorizationPermissionMismatch: '*'
        ForbiddenByRbac: '*'
        Forbidden: [does not have * permission on key vault, Caller is not authorized to perform action]

  # A sign-in with a new application, secret or federated credential.
  - name: azure-new-sign-in
    safe_to_resend: true
    after_write: 1m
    request: {method: POST, path: '/oauth2/(v2\.0/)?token$'}
    response:
      status: [400, 401]
      message: [AADSTS700016, AADSTS7000215, AADSTS7000229, AADSTS70021, AADSTS70025, AADSTS500011]

  # Something that was just deleted has not let go yet. One that is still there reads the same.
  - name: azure-still-in-use
    after_delete: {within: 1m, unseen: 4s}
    request: {method: DELETE}
    response:
      status: [400, 409]
      errors:
        NicReservedForAnotherVm: '*'
        CannotDeleteResource: '*'
        InUse*CannotBeDeleted: '*'
        '*InUse': '*'
        PublicIPAddressCannotBeDeleted: '*'
        BadRequest: Ipam pool * has Azure resources associated

  # ---- Throttling and failures

  # Storage throttles with a 503.
  - name: azure-storage-busy
    throttling: true
    safe_to_resend: true
    response: {status: 503, code: ServerBusy}

  # Some providers give the delay only in prose.
  - name: azure-throttled
    safe_to_resend: true
    response: {status: 429}
    delay: {body: '(?i)(?:retried|retry|try again) (?:in|after) \x27?(\d+)\x27? seconds?', format: seconds}

  # Cosmos DB's "retry with": the write lost to another one and was not applied.
  - name: azure-retry-with
    safe_to_resend: true
    response: {status: 449}

  # A function app's host is starting, and App Service reports that with a 400.
  - name: azure-host-starting
    deadline: 1m
    response:
      status: 400
      body: 'Encountered an error \((ServiceUnavailable|InternalServerError|BadGateway|GatewayTimeout)\) from host runtime'

  - name: azure-server-error
    deadline: 1m
    response: {status: [424, 500]}

routes:
  # Storage PUTs that append, take a snapshot or take a lease.
  - name: azure-storage-put-action
    request: {method: PUT, query: '(^|&)comp=(appendblock|snapshot|lease)(&|$)'}
    idempotent: false

  # Service Bus's receive-and-delete takes another message each time.
  - name: azure-destructive-read
    request: {method: DELETE, path: '/messages/head$'}
    idempotent: false

  - name: azure-post-read
    request:
      method: POST
      path: '(?i)/providers/.*/(listKeys|listSecrets|listCredentials|listConnectionStrings|checkNameAvailability|listCluster(User|Admin)Credentials?|listAdminKeys|readonlykeys|sharedKeys|config/\w+/list)$'
    idempotent: true

  # Each call runs the script again, or makes another version of a Key Vault secret.
  - name: azure-put-action
    request: {method: PUT, path: '(?i)/runCommands/|^/secrets/[^/]+/?$', not: {headers: {x-ms-version: '.+'}}}
    idempotent: false

  # Resource Manager requires every provider's PUT and DELETE to be idempotent. App Configuration sets a key.
  - name: azure-resource
    request: {method: PUT, path: '(?i)^/+(subscriptions|providers|kv|locks)/'}
    idempotent_methods: true

  # Storage puts a blob, a block, a range or a setting. Only its clients send x-ms-version.
  - name: azure-storage-put
    request:
      method: PUT
      not: {not: [{host: '\.core\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)$'}, {headers: {x-ms-version: '.+'}}]}
    idempotent_methods: true

  - name: azure-delete
    request: {method: DELETE}
    idempotent_methods: true
