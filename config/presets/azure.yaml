# Azure Resource Manager and Azure Storage.
#
# Only the outermost code decides: the details of a failed deployment can name a transient one.
#
# Sources:
#   azure-core 1.41.0 (PyPI): azure/core/pipeline/policies/_retry.py, polling/base_polling.py
#   hashicorp/go-azure-sdk: sdk/client/resourcemanager/errors.go
#   Azure/ARO-RP: pkg/util/azureclient/azuresdk/common/faultinjection.go
#   cloudfoundry/bosh-azure-cpi-release issue 179, Azure/avdaccelerator issue 76
#   cilium/cilium issue 25944, DNSControl/dnscontrol issue 4363
# Not checked against a source: the Storage, App Service and quota codes, and the status of ServiceLocked.
description: Azure operations in progress, directory replication lag and throttling.
deadline: 4m # azure-core waits 300 s
client_timeout: 5m
rewrite_urls: [Azure-AsyncOperation, Operation-Location]

rules:
  - name: azure-quota-spent
    action: pass
    response:
      status: 429
      json: {'$.error.code': 'QuotaExceeded|InsufficientQuota|insufficient_quota|SubscriptionIsOverQuotaForSku'}

  # Another operation holds the resource, and this one was turned away.
  - name: azure-operation-in-progress
    safe_to_resend: true
    response:
      status: [400, 409, 429]
      json:
        '$.error.code': 'AnotherOperationInProgress|RetryableError(DueToAnotherOperation)?|ConflictingConcurrentWriteNotAllowed|(StorageAccount|ContainerApp)OperationInProgress|ConcurrentFederatedIdentityCredentialsWrites\w*|ServiceLocked'
    delay: {body: 'can be retried in (\d+) seconds', format: seconds}

  # The same, from providers that put the code at the top level or use a generic one.
  - name: azure-resource-busy
    safe_to_resend: true
    response:
      status: [409, 412]
      body:
        - '\A\s*\{\s*"[cC]ode"\s*:\s*"(AnotherOperationInProgress|RetryableError|ConflictingConcurrentWriteNotAllowed)"'
        - '(?i)\A\s*\{\s*("error"\s*:\s*\{\s*)?"code"\s*:\s*"((Request)?Conflict|OperationNotAllowed|PreconditionFailed)"\s*,\s*("details"\s*:\s*null\s*,\s*)?"message"\s*:\s*"[^"]*(another (\w+ )?operation (\([^)]*\) )?is (in progress|pending|being performed)|there\x27s an in.progress|already an operation in progress)'

  # Cancelled part-way, so only an idempotent request is resent.
  - name: azure-superseded
    response:
      status: 409
      json: {'$.error.code': 'CanceledAndSupersededDueToAnotherOperation'}

  # A resource that this one refers to is still updating. One that has failed stays failed.
  - name: azure-dependency-updating
    safe_to_resend: true
    deadline: 2m
    response:
      status: [400, 409, 429]
      json: {'$.error.code': 'ReferencedResourceNotProvisioned'}
      not: {body: 'is in (Failed|Deleting) state'}

  # A new principal takes time to replicate. A wrong id looks the same, hence the deadline.
  - name: azure-principal-propagation
    safe_to_resend: true
    deadline: 1m
    response:
      status: 400
      json: {'$.error.code': 'PrincipalNotFound'}

  # Key Vault can purge an object only once it has finished deleting it.
  - name: azure-vault-still-deleting
    request: {method: DELETE, path: '^/deleted(secrets|keys|certificates)/'}
    response:
      status: 409
      json: {'$.error.innererror.code': 'ObjectIsBeingDeleted'}

  # Storage throttles with a 503.
  - name: azure-storage-busy
    safe_to_resend: true
    response:
      status: 503
      headers: {x-ms-error-code: 'ServerBusy'}

  # Some providers give the delay only in prose.
  - name: azure-throttled
    safe_to_resend: true
    response: {status: 429}
    delay: {body: '(?i)(?:retried|retry|try again) (?:in|after) \x27?(\d+)\x27? seconds?', format: seconds}

  - name: azure-server-error
    deadline: 1m
    response: {status: 500}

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
      path: '(?i)/providers/.*/(listKeys|listSecrets|listCredentials|listConnectionStrings|checkNameAvailability)$'
    idempotent: true
