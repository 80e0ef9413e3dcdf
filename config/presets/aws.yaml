# Amazon Web Services. SigV4 signs the Host header, so reach real AWS through the forward proxy.
#
# A 4xx with one of AWS's error codes means that the call was refused, so the rules for those may resend
# a write. After a 5xx the SDKs resend any call. abide resends only reads, calls with an idempotency
# token, deletes, and the PUTs that replace something. Many other PUTs create, as ImportApi does.
#
# An error whose words are clear enough is matched wherever it comes from. The others are tied to an
# operation, which is in X-Amz-Target (JSON), in Action= (query and EC2), or in the path (REST, CBOR).
#
# scripts/vendors/aws.py writes the part marked "generated", and lists what the sources retry and
# this file does not.
#
# Sources:
#   hashicorp/terraform-provider-aws 6.58.0: every retry in internal/service/
#   botocore 1.45.8 (PyPI): retries/standard.py, data/_retry.json, and the service models
#   aws/aws-sdk-go-v2: aws/retry/standard.go
#   cloud-custodian/cloud-custodian and ansible-collections/amazon.aws: the codes that they retry
# Not checked against a source: the quota wordings, and those in aws-busy-wording.
# Nor were the signs in `recognize`, and the wording of errors just after a write.
description: AWS throttling in every protocol, IAM propagation, busy resources, and S3 errors inside a 200.
deadline: 50s # boto3 and the CLI resend after 60 s, POSTs included
client_timeout: 60s

hosts: ['*.amazonaws.com', '*.amazonaws.com.cn', '*.api.aws']
except_hosts: ['*.eks.amazonaws.com', '*.es.amazonaws.com', '*.aoss.amazonaws.com', '*.dkr.ecr.*.amazonaws.com']
env:
  - {name: AWS_ENDPOINT_URL, ca: AWS_CA_BUNDLE}

# What answers here is a customer's own code, which may pass an error on after a part of its work.
except:
  - host: '\.(execute-api|lambda-url|appsync-api|elb|mq|gateway\.bedrock-agentcore)\.|\.(eks|es|aoss|airflow|compute(-1)?)\.amazonaws|\.dkr\.ecr\.'
  - path: '^/(endpoints|runtimes)/.+/invocations|^/_aws/execute-api/|^/restapis/.+/_user_request_/' # hosted models; LocalStack

recognize:
  # A store that speaks S3.
  - {request: {headers: {Authorization: 'AWS4-.*/s3/aws4_request.*'}}, scope: request}
  - {request: {query: 'X-Amz-Credential=[^&]*s3%2Faws4_request'}, scope: request}
  - response:
      code: [SlowDown, InternalError, ServiceUnavailable, OperationAborted, RequestTimeout, NoSuchBucket]
      body: '\A\s*(<\?xml[^>]*>\s*)?<Error>'
    scope: request

rules:
  # ---- Quotas and throttling

  # SES and Bedrock report a daily quota with a throttling code.
  - name: aws-quota-spent
    action: pass
    response:
      status: [400, 429]
      message:
        - daily * quota
        - daily * limit
        - daily quota
        - daily limit
        - too many * per day
        - limited within a given UTC day
        - monthly * limit
        - monthly * quota

  # The SDKs take every LimitExceededException for throttling, but most are quotas on resources.
  # Only one that speaks of a rate or of concurrency clears by itself.
  - name: aws-rate-limit-exceeded
    throttling: true
    safe_to_resend: true
    response:
      status: 4xx
      code: ['*LimitExceeded', '*LimitExceededException', ServiceQuotaExceededException]
      message:
        - rate exceeded
        - rate limit
        - request rate
        - too many requests
        - simultaneous
        - concurrent
        - in progress
        - in_progress
        - pending or running
        - maximum number of mutating objects has been reached
        - 'Subscriber limit exceeded:'
      not: {message: ['limit of * tables per', 'exceeds TableMax', 'per account limit', concurrent executions]}

  - name: aws-throttling
    throttling: true
    safe_to_resend: true
    response:
      code: &throttling
        - Throttling
        - Throttled
        - '*ThrottlingException'
        - '*ThrottledException'
        - ThrottledRequestException
        - RequestThrottled
        - TooManyRequestsException
        - TooManyRequestException
        - ProvisionedThroughputExceededException
        - '*RequestLimitExceeded'
        - RateLimitExceededException
        - ClientLimitExceededException
        - ConcurrentLimitExceededException
        - RequestLimitExceededException
        - BandwidthLimitExceeded
        - ConcurrentMutationLimitExceeded
        - '*RateExceeded'
        - SlowDown
      body: ['__type', '<Code>', '"code"', '"Code"']
    delay: &retry-after {header: x-amz-retry-after, format: milliseconds}

  # REST services give the code only in X-Amzn-ErrorType.
  - name: aws-throttling-header
    throttling: true
    safe_to_resend: true
    response: {code: *throttling}
    delay: *retry-after

  # A quota under a 429, such as an API Gateway usage plan's.
  - name: aws-limit-reached
    action: pass
    response:
      status: 429
      code: [LimitExceededException, ResourceLimitExceededException, '*QuotaExceededException', TooManyTagsException]

  # The caller does better to try another zone or instance type.
  - name: aws-no-capacity
    action: pass
    response: {status: 500, code: 'Insufficient*Capacity'}

  - name: aws-name-just-freed
    safe_to_resend: true
    after_delete: 10s
    response: {status: 409, code: [EntityAlreadyExists, BucketAlreadyExists]}

  # The codes and operations below also have permanent errors. These are their words.
  - name: aws-permanent
    action: pass
    response:
      status: [400, 403, 404, 409]
      message:
        - already exist
        - validation error detected
        - validation errors detected
        - with an explicit deny
        - is already being deleted
        - serving as primary
        - only member of a replication group
        - in stopped state
        - is stopped

  # ---- Another change is under way

  - name: aws-busy
    safe_to_resend: true
    response:
      status: 4xx
      errors:
        '*InProgress': '*'
        '*InProgressException': '*'
        ActivityWorkerLimitExceeded: '*'
        BackupInUseException: '*'
        BadRequestException: Service received a bad request # Chime
        ClientException: [Cluster was not ACTIVE, is in a transitioning state]
        CodeArtifactUserPendingException: '*'
        ConcurrentAccess*: '*'
        ConcurrentModification: '*'
        ConcurrentModificationException: [try again, in progress, was modified while adding trigger]
        ConcurrentRunsExceededException: '*'
        ConcurrentUpdateException: '*'
        ConflictException:
          - try again later
          - operation running
          - Exceeded the number of retries on OptLock failure
          - a table under it is currently being created or deleted
          - VPC Endpoint state is not yet available
          - Wait a few minutes and then try again
        ConflictingOperationException: '*'
        ContinuousBackupsUnavailableException: Backups are being enabled
        CopyVolumesLimitExceeded: '*'
        DatabaseResumingException: '*'
        DataRepositoryTaskExecuting: '*'
        DataUnavailableException: Retry later
        DirectConnectClientException: is in a transitioning state
        EntityTemporarilyUnmodifiable*: '*'
        FederationSourceRetryableException: '*'
        FinalizingOrganizationException: '*'
        IDPCommunicationError: '*'
        IntegrationConflictOperationFault: '*'
        InvalidCacheParameterGroupState*: has pending changes
        InvalidClusterParameterGroupState*: '*'
        InvalidClusterState*: There is an operation running on the Cluster
        InvalidDBClusterState*: [is not currently in the available state, is not available for modification]
        InvalidDBInstanceState*: [your request later, CREATING]
        InvalidDBParameterGroupState*: has pending changes
        InvalidEventSubscriptionState*: '*'
        InvalidGatewayRequestException: proxy network connection is busy
        InvalidInputException:
          - another concurrent update operation
          - Please try again in a few minutes
          - Please wait for it to complete before trying again
        InvalidInstanceID: pending instance
        InvalidOperationException: [is currently offboarding with, is currently onboarding with]
        InvalidParameterCombination: previous storage change is being optimized
        InvalidParameterException: The service cannot be stopped while deployments are active
        InvalidParameterGroupState*: has pending changes
        InvalidParameterValue: [there are pending VPNs or Virtual Interfaces, upgrade global replicas first]
        InvalidParameterValueException: throttled by EC2
        InvalidReplicationGroupState*: not in available state
        InvalidRequestException: [Cannot delete fleet * that is in status of, Cannot delete game server group]
        MaxConcurrentQueriesException: '*'
        OperationAborted: '*'
        OperationAbortedException: '*'
        OperationNotPermitted: while another endpoint is being created
        OpsMetadataTooManyUpdatesException: '*'
        PriorRequestNotComplete: '*'
        '*QueueDeletedRecently': '*'
        ReplicatedWriteConflictException: '*'
        ResourceConcurrentModificationException: '*'
        ResourceConflictException: [in progress, The operation cannot be performed at this time]
        ResourceDataSyncConflictException: '*'
        ResourceInUseException: in progress
        ResourceLockedException: '*'
        ResourceNotReady: '*'
        ScalingActivityInProgressFault: '*'
        SessionBusyException: '*'
        StaleTagException: '*'
        TooManyUpdates: '*'
        TransactionConflictException: '*'
        ValidationException:
          - A change/update is in progress
          - Domain is still being deleted
          - in Preparing state
          - is in transitional state
          - while strategies are being modified
          - is currently being generated
          - Cannot delete Algorithm in InProgress status
          - not in a terminal state
          - attachment state is invalid
          - Wait until at least one snapshot exists
        WAFServiceLinkedRoleErrorException: Retry
        WAFTagOperationException: Retry your request
      # Lambda says "at this time" of a function that has failed, too.
      not: {message: 'state: *Failed'}

  # What any service says of the same. Without a code, the answer is not AWS's own.
  - name: aws-busy-wording
    safe_to_resend: true
    response:
      status: [400, 409, 412, 423]
      code: '*'
      message:
        - concurrent modification
        - concurrent update
        - conflicts with another attempt
        - concurrent request
        - concurrent operation
        - concurrently
        - multiple requests at the same time
        - another operation
        - another request
        - another update
        - another process
        - in progress
        - in-progress
        - an ongoing
        - is busy
        - is still being
        - is being provisioned
        - is not ready
        - not yet ready
        - not yet available
        - currently being modified
        - currently being updated
        - is being modified
        - is being updated
        - is not in available state
        - is not in the available state
        - is not in an available state
        - try again later
        - retry later
        - try again in a few
        - Please wait for it to complete
      not:
        - code: ['*LimitExceeded', '*LimitExceededException', '*QuotaExceededException', 'AccessDenied*']
        - message: [internal error, internal failure, internal server, unexpected error, unknown error, timed out]
        - &partly-done {message: [was saved, was accepted, was submitted, were created, partial]}
        # The call needs an operation to be under way, or a version that the caller must read again.
        - message: [not in progress, not in-progress, no in progress, no * in progress, must be in progress, etag, revision id, lock token, version mismatch, transaction cancelled]
        - code: [ConditionalCheckFailedException, 'Precondition*', '*OptimisticLockException', 'Idempoten*', '*VersionMismatch']
        # A failure of the service's own, after which a write may have run.
        - code: &failures
            - Internal*
            - '*InternalException'
            - '*InternalErrorException'
            - '*InternalFailureException'
            - '*TimeoutException'
            - RequestTimeout
            - ServerException
            - ServiceException
            - ServiceFailure*
            - ServiceUnavailable*
            - DependentServiceUnavailableFault
            - ServiceTemporarilyUnavailableException

  # The resource is on its way to a state in which it takes the call. Services say so in any order of words.
  - name: aws-changing-state
    safe_to_resend: true
    response:
      status: [400, 409, 412, 423]
      code: '*'
      body: |-
        (?ix) \b (state|status) (\ (is|of|currently))* [\ :=\[\\"']+
            ((creat|updat|modify|provision|initializ|upgrad|reboot|start|pend)ing | (create_|update_\w*)?in_progress) \b [^-]
          | \b (is|are|currently|still) \ in \ (an?\ |the\ )? [\[\\"']*
            ((creat|updat|modify|provision|initializ|upgrad|reboot|start|pend)ing | backing-up | (create_|update_\w*)in_progress) [\]\\"']* \ (state|status)
      not:
        - *partly-done
        - {code: *failures}
        - {message: [pending deletion, pending acceptance, pending confirmation, must be in, not in state, failed]}

  # A conflict that asks for the same call again.
  - name: aws-conflict-retry
    safe_to_resend: true
    deadline: 30s
    response:
      status: [400, 409]
      code: ['*ConflictException', 'Concurrent*']
      message: [. please retry, . please try again, . try again, . retry, try this request again, resubmit, re-submit]
      not: {message: [with a, with the, different, already, version, revision, etag, token]}

  # Elsewhere these two codes can mean a stale version, or a name that is taken.
  - name: aws-concurrent-change
    safe_to_resend: true
    request:
      headers:
        X-Amz-Target:
          - '(AWSEvents|SWBExternalService|AWSOrganizationsV\d+|AWSCognitoIdentityProviderService|PhotonAdminProxyService)\.\w+'
          - 'AWSGlue\.DeleteCatalog'
    response:
      status: [400, 409]
      code: [ConcurrentModificationException, ConflictException]

  - name: aws-concurrent-change-rest
    safe_to_resend: true
    request:
      path:
        - '^/(AddLFTagsToResource|RemoveLFTagsFromResource|(Grant|Revoke)Permissions|PutDataLakeSettings)$' # Lake Formation
        - '^/v[12]/(apis|domainnames)\b' # AppSync
    response: {status: [400, 409], code: ConcurrentModificationException}

  - name: aws-conflict-rest
    safe_to_resend: true
    deadline: 30s
    request:
      path:
        - '^/restapis/.+/methods/[^/]+/responses/' # API Gateway
        - '^/v2/apis/[^/]+/authorizers/'
        - '^/applications/[^/]+/environments/[^/]+/deployments$' # AppConfig
        - '^/audit/frameworks/' # Backup
        - '^/(inference-profiles|delete-foundation-model-agreement)$' # Bedrock
        - '^/(evaluators|memories)/'
        - '^/20[\d-]+/functions(/|$)' # Lambda
        - '^/(bots|intents|slottypes)/' # Lex
        - '^/v1/(brokers|configurations)/' # MQ
        - '^/(Start|Stop)Telemetry' # Observability Admin
        - '^/organization/admin/enable$' # Security Hub
        - '^/v1/(datalake|subscribers)' # Security Lake
        - '^/signing-profiles/[^/]+/permissions$' # Signer
        - '^/targetgroups/' # VPC Lattice
    response:
      status: [400, 409]
      code: [ConflictException, ResourceConflictException]
      not: {message: ['state: *Failed', already]}

  # The resource is between two states. One that is at rest in the wrong state reads the same.
  - name: aws-wrong-state
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: POST
      headers: &form {Content-Type: 'application/x-www-form-urlencoded.*'}
      body: '(\A|&)Action=((Modify|Delete|Disassociate|Reboot|AddRoleTo|RemoveRoleFrom)\w+|CreateDBClusterSnapshot|(En|Dis)ableLogging|(Dere|Re)gisterNamespace)\b'
    response:
      status: 4xx
      code:
        - IncorrectState
        - InvalidCacheClusterState*
        - InvalidCacheParameterGroupState*
        - InvalidCacheSecurityGroupState*
        - InvalidClusterState*
        - InvalidDBClusterState*
        - InvalidDBInstanceState*
        - InvalidDBParameterGroupState*
        - InvalidGlobalReplicationGroupState*
        - InvalidOptionGroupState*
        - InvalidReplicationGroupState*
        - InvalidUserGroupState*
        - InvalidUserState*
      not:
        message:
          - without a primary instance
          - Cannot delete the last instance
          - deletion protection
          - stopped
          - "'in-use'"
          - is deleted
          - is persistent
          - is permanent
          - still contains
          - please remove
          - not supported
          - failed

  - name: aws-wrong-state-json
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      headers:
        X-Amz-Target:
          - '.*\.(CreateStateMachine|IssueCertificate|DeleteCluster|(Dere|Re)gisterWorkspaceDirectory)'
          - 'WorkMailService\.(Delete(Group|User)|DeregisterFromWorkMail|RegisterToWorkMail)'
    response:
      status: 4xx
      errors:
        EntityStateException: '*'
        InvalidClusterStateFault: '*'
        InvalidResourceStateException: '*'
        InvalidStateException: not in a valid state for issuing certificates
        MailDomainStateException: '*'
        StateMachineDeleting: '*'

  # The services' models mark these as retryable, or describe them so.
  - name: aws-retryable
    safe_to_resend: true
    deadline: 30s
    response:
      status: 4xx
      code:
        - DirectoryUnavailableException
        - InsufficientCapacityException
        - ModelNotReadyException
        - ResourcePropagationDelayException
        - RetryableConflictException
        - WAFUnavailableEntityException
        # generated: retryable
        - BulkLoadIdNotFoundException
        - ReplicatedWriteConflictException
        - S3Exception
        - SchemaRegistryUnavailableException
        - StreamSessionAccessNotReadyException
        # end

  # The same, for codes that are permanent in other services.
  - name: aws-retryable-here
    safe_to_resend: true
    deadline: 30s
    request: {host: '^(elemental-inference|mediaconnect|migrationhub-orchestrator|eventsv2|access-analyzer|security-ir)\b|\bneptune(-db)?\.'}
    response:
      status: 4xx
      code: [ConflictException, ConcurrentModificationException, ConstraintViolationException, UnprocessableEntityException, InvalidTokenException]

  # ---- Something new has not arrived everywhere yet. A typo reads the same, so these wait long only for
  # what was just written.

  # A role that was passed to a service. The caller's own lack of rights is AccessDenied, not these.
  - name: aws-iam-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response:
      status: 4xx
      code:
        - BadRequestException
        - ClientException
        - FederationSourceException
        - InvalidArgument*
        - InvalidAttributeValue
        - InvalidCloudWatchLogs*
        - InvalidInput*
        - InvalidLambda*
        - InvalidParameter*
        - InvalidPolicyException
        - InvalidRequest*
        - InvalidS3Configuration*
        - InvalidSmsRole*
        - InvalidSpotFleetRequestConfig
        - InvalidStructureException
        - InvalidTypeException
        - KMSAccessDeniedException
        - MalformedPolicy*
        - ResourceDataSyncInvalidConfigurationException
        - Validation*
      message:
        # The role cannot be assumed.
        - be assumed
        - cannot assume
        - could not assume
        - unable to assume
        - failed to assume
        - to assume role
        - to assume the role
        - to assume the provided role
        - error in assuming
        - while assuming the role
        - assume role permissions
        - AssumeRole
        - trust policy
        - TrustPolicy
        - trust relationship
        - must be allowed to use the passed role
        - must delegate access to
        - has not propagated yet
        - not yet propagated
        - enable a service-linked role
        # The role, the profile or the principal is not known.
        - Invalid IAM Instance Profile
        - Invalid IamInstanceProfile
        - Invalid InstanceProfile
        - has no associated IAM Roles
        - profile does not exist
        - couldn't fetch the role from instance profile
        - SpotFleetRequestConfig.IamFleetRole
        - Role provided in the request does not exist
        - make sure your role exists
        - role with arn*does not exist
        - Nonexistent role
        - Invalid role provided
        - Error in role params
        - IAM role ARN value is invalid
        - The execution role ARN is invalid
        - is not a valid role to allow
        - role validation failed
        - validate IAM role permission
        - can't access your IAM role
        - make sure the IAM Role is configured correctly
        - check the role provided
        - If the role was just created or updated
        - invalid principal
        - unsupported principal
        - Principal not found
        - Provided principal is not valid
        - Invalid Grantee in the request
        - Invalid repository policy provided
        - Invalid value for the parameter Policy
        - Error setting policy
        - AccountGate check failed
        # The role's policies have not arrived.
        - not authorized
        - ot authorized to perform # the provider's spelling
        - must be authorised to describe
        - The passed role must authorize
        - access denied
        - access was denied
        - AccessDeniedException from Kendra
        - Secrets Manager throws the exception
        - does not have permission
        - does not have required permissions
        - does not have sufficient permissions
        - doesn't have sufficient privileges
        - does not have access to
        - does not provide Invoke permissions
        - does not have a valid DRT managed policy
        - doesn't have the Amazon EKS Managed Policies
        - IAM role's policy must include
        - role has insufficient
        - role lacks permission
        - Missing permission
        - ensure the role can perform
        - role being passed has the proper permissions
        - role specified in VpcConfiguration has permissions
        - Verify that the IAM role has access
        - Failed to validate permissions for log group
        - Check your S3 bucket permissions
        - Insufficient Lake Formation permission
        - The Resource Access Policy specified for the CloudWatch Logs log group
        - Unauthorized to List objects under S3 URL
        - no identity-based policy allows
        - not able to validate the provided access credentials
        - KMS key is invalid for CreateGrant
        - ENHANCED_MONITORING
        - S3_SNAPSHOT_INGESTION
        # The service tried the role out, and that failed.
        - access test failed
        - could not successfully write to CloudWatch Logs
        - Could not access Kinesis Firehose Stream
        - Could not deliver test message
        - Could not execute the lambda function
        - Could not invoke Lambda function
        - Could not write to bucket
        - Unable to write to S3 bucket
        - S3 write failed for bucket
        - Unable to publish test message
        - Unable to describe algorithm
        - Could not access model data
        - S3 bucket cannot be downloaded
        - S3 bucket cannot be found
        - Provided build is not accessible
        - Provided resource is not accessible
        - RESOURCE_NOT_ACCESSIBLE
      # Access to an API version is not a role's to have.
      not: {message: [Access Denied to API Version, not authorized to use launch template]}

  - name: aws-propagation
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    response:
      status: 4xx
      errors:
        AccessDeniedException:
          - Cannot assume role
          - Failed to authorize instance profile
          - Secrets Manager cannot invoke the specified Lambda function
          - Insufficient Lake Formation permission(s) on Catalog
          - does not have proper Trust Policy
          - does not have the correct trust policies
          - does not have the proper IAM permissions to call Glue APIs
          - is not authorized to access requested permissions
          - is not authorized to assume the provided role
          - is not authorized to create managed-rule
          - is not authorized to access the Log Destination
          - no identity-based policy allows the logs:PutRetentionPolicy action
        AccessDeniedFault: '*' # DMS, of its own role
        AuthorizationError*: no identity-based policy allows # SNS, until a new topic's tags apply
        BadRequestException: [doesn't contain any methods, No integration defined for method] # API Gateway
        CertificateNotFound*: '*'
        ClientError: '*' # Macie, of its own role
        ClientException: The security token included in the request is invalid
        FailedResourceAccessException: '*'
        ForbiddenException: [unable to assume, cannot be assumed, role * does not have]
        InsufficientDeliveryPolicyException: '*'
        InsufficientPermissionsException: '*'
        InvalidConfigurationRequest*: cannot be attached to multiple subnets in the same AZ
        InvalidIamRole: '*'
        InvalidInputException:
          - S3 endpoint and NAT validation has failed
          - Grantee has no permissions
          - SQS queue
          - register the S3 path
        InvalidParameterException: [does not have an associated load balancer, CREATE_FAILED]
        InvalidParameterValue:
          - LaunchPlan instance type does not match attribute value
          - One or more of the organizations entity paths is invalid
        InvalidParameterValueException: [destination ARN, Cannot find Backup plan, No permission to assume role]
        InvalidRequest: Versioning must be 'Enabled' on the bucket
        InvalidResourcePolicyException: does not match RAM managed permissions
        InvalidRoleException: '*'
        InvalidTriggerConfigException: Topic ARN
        InvalidViewerCertificate: '*'
        KeySigningKeyInParentDSRecord: '*'
        OrganizationAccessDeniedException: '*'
        ResourceNotFoundException: [The specified principalArn could not be found, Unable to find user with ARN]
        UnsupportedOperation: is not monitored by IPAM
        ValidationError: update too many
        ValidationException:
          - Authentication error
          - ECS service doesn't exist
          - Invalid S3Uri provided
          - KMS key not found
          - Replica specified in the Replica Update or Replica Delete action of the request was not found
          - No S3 objects found under S3 URL
          - You must create an organization
          - storage configuration provided is invalid
      not: {message: No permissions revoked}

  # These calls usually follow a creation at once, even one that abide did not see.
  - name: aws-just-created
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: POST
      headers: *form
      body: '(\A|&)Action=(CreateTags|CreateRoute|CreateSubnet|CreateRouteTable|CreateNatGateway|AuthorizeSecurityGroup(In|E)gress|Modify(Subnet|Vpc)Attribute|CreateClientVpnRoute|Associate(Address|RouteTable)|Attach(Internet|Vpn)Gateway|ReplaceNetworkAclAssociation|EnableVgwRoutePropagation|AddRoleToInstanceProfile|Register(Targets|InstancesWithLoadBalancer))\b'
    response:
      status: 4xx
      errors:
        '*.NotFound': '*'
        Gateway.NotAttached: '*'
        InvalidParameterException: '*' # of a route's new target
        InvalidClientVpnActiveAssociationNotFound: '*'
        InvalidTarget: '*'
        NoSuchEntity: The role with name

  - name: aws-just-created-json
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      headers:
        X-Amz-Target:
          - 'AmazonEC2ContainerServiceV\d+\.Create(Daemon|Service|TaskSet)'
          - 'AnyScaleFrontendService\.Put(ScalingPolicy|ScheduledAction)'
          - 'AWS242ServiceCatalogService\.(CreateConstraint|ProvisionProduct)'
          - 'AWSCloud9WorkspaceManagementService\.CreateEnvironmentEC2'
          - 'AWSInsightsIndexService\.CreateCostCategoryDefinition'
          - 'PhotonAdminProxyService\.(AssociateFleet|CreateFleet|CreateStack)'
          - 'TrentService\.(CreateAlias|CreateGrant|Enable\w+|GetParametersForImport|ImportKeyMaterial|PutKeyPolicy|TagResource)'
          - 'VerifiedPermissions\.CreateIdentitySource'
          - 'WorkMailService\.RegisterToWorkMail'
    response:
      status: 4xx
      errors:
        '*NotFoundException': '*'
        InvalidArnException: '*'

  - name: aws-just-created-rest
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: POST
      path:
        - '^/assessments(/[^/]+/delegations)?$' # Audit Manager
        - '^/20[\d-]+/functions/[^/]+/policy$' # Lambda
        - '^/2013-04-01/(hostedzone/[^/]+/rrset/?|trafficpolicy(instance)?)$' # Route 53
        - '^/signing-profiles/[^/]+/permissions$' # Signer
    response:
      status: [400, 404]
      code: [ResourceNotFoundException, NoSuchHostedZone, NoSuchTrafficPolicy]

  - name: aws-just-granted
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: POST
      path:
        - '^/evaluators/create$' # Bedrock AgentCore
        - '^/clusters(/[^/]+/addons)?$' # EKS
        - '^/(AddLFTagsTo|RemoveLFTagsFrom)Resource$' # Lake Formation
    response:
      status: [400, 403]
      errors:
        AccessDeniedException: [is not authorized, Insufficient Lake Formation permission]
        InvalidParameterException: does not exist
        ValidationException: Lambda function
      not: {message: 'perform: eks:'}

  # The provider retries these calls on the code alone. Most such errors are typos, so a message must
  # at least speak of rights.
  - name: aws-new-role-json
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      headers:
        X-Amz-Target:
          - 'AmazonDAXV3\.CreateCluster'
          - 'AWSBudgetServiceGateway\.CreateBudgetAction'
          - 'AWSStepFunctions\.CreateStateMachine'
          - 'Logs_\d+\.PutDestination'
          - 'SageMaker\.Create(DeviceFleet|FlowDefinition|Model|Project|Workteam)'
          - 'secretsmanager\.RotateSecret'
    response: &new-role
      status: [400, 403]
      code: [AccessDeniedException, BadRequestException, 'InvalidParameter*', InvalidRequestException, ValidationException]
      message: [role, permission, access, assume, trust, principal, authoriz, grant, stage identifier]
      not:
        message: [failed to satisfy constraint, Access Denied to API Version, 'User: * is not authorized to perform']

  - name: aws-topic-role
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: POST
      headers: *form
      body: '(\A|&)Action=SetTopicAttributes\b'
    response:
      status: 400
      errors: {InvalidParameter: [role, principal]}

  - name: aws-new-role-rest
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: [POST, PUT]
      path:
        - '^/domainnames/[^/]+/basepathmappings$' # API Gateway
        - '^/instance/[^/]+/bot$' # Connect
        - '^/2022-01-01/osis/createPipeline$' # OpenSearch Ingestion
        - '^/accounts/\d+/vpc-connections$' # QuickSight
    response: *new-role

  - name: aws-new-role-host
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: [POST, PUT]
      host: '^(dlm|(api\.)?airflow)\.'
      path: '^/(policies|environments/[^/]+)$'
    response: *new-role

  - name: aws-new-bucket
    safe_to_resend: true
    after_write: {within: 1m, unseen: 4s}
    request:
      method: PUT
      query: '^(abac|accelerate|acl|analytics|cors|encryption|intelligent-tiering|inventory|lifecycle|logging|metrics|notification|object-lock|policy|publicAccessBlock|replication|requestPayment|tagging|versioning|website)\b'
    response: {status: 404, code: NoSuchBucket}

  # Any other call that names what was just created. A setting that a new resource lacks is an answer.
  - name: aws-new-resource
    safe_to_resend: true
    after_write: {within: 30s, same_host: true}
    request:
      method: [GET, POST, PUT, PATCH]
      not:
        - {method: GET, not: {query: '='}}
        - {method: GET, path: '(?i)/(polic(y|ies)|url|[\w-]*config\w*)$'}
        - headers: {X-Amz-Target: '.*\.(Delete|Remove|Deregister|Disassociate)\w+'}
        - {headers: *form, body: '(\A|&)Action=(Delete|Remove|Detach|Revoke|Deregister|Disassociate)'}
    response: &not-found
      status: [400, 404]
      errors:
        '*NotFound': '*'
        '*NotFoundException': '*'
        '*NotFoundFault': '*'
        '*NonExistentQueue': '*'
        '*DoesNotExist': '*'
        '*DoesNotExistException': '*'
        NoSuchEntity*: '*'
        NoSuchHostedZone: '*'
        Invalid*: &missing [does not exist, not found, could not be found, no * found]
        Validation*: *missing
      not:
        - code: ['*PolicyNotFound', '*PolicyNotFoundException', '*ConfigurationNotFoundException', 'InvalidPermission.*']
        - message: [login profile, policy not found, resource policy, resource-based policy, secret value]

  # Only a write refers to another service's resource. Scripts give a role and a table one name, and ask
  # for the table before they create it.
  - name: aws-new-resource-elsewhere
    safe_to_resend: true
    after_write: 30s
    request:
      method: [POST, PUT, PATCH]
      not:
        - headers: {X-Amz-Target: '.*\.(Describe|List|Get|BatchGet|Query|Scan|Delete|Remove|Deregister|Disassociate)\w*'}
        - {headers: *form, body: '(\A|&)Action=(Describe|List|Get|Delete|Remove|Detach|Revoke|Deregister|Disassociate)'}
    response: *not-found

  # The REST services read a resource at its own URL, and its settings below that.
  - name: aws-new-resource-read
    after_write: {within: 30s, named_in: url}
    request: {method: [GET, HEAD]}
    response: {status: 404}

  - name: aws-new-bucket-use
    safe_to_resend: true
    after_write: 30s
    request: {not: {method: DELETE}}
    response: {status: 404, code: NoSuchBucket}

  - name: aws-new-key
    safe_to_resend: true
    after_write: {within: 1m, named_in: credential}
    response:
      status: [400, 401, 403]
      code: [InvalidClientTokenId, AuthFailure, InvalidAccessKeyId, UnrecognizedClientException]

  # A new role's trust policy, the rights of a new role or user, or a bucket that was just opened to the public.
  - name: aws-new-rights
    safe_to_resend: true
    after_write: 20s
    response:
      status: [400, 403]
      code: [AccessDenied, AccessDeniedException]
      message: [sts:AssumeRole, no identity-based policy allows, BlockPublicPolicy, BlockPublicAcls]

  - name: aws-new-bucket-rights
    safe_to_resend: true
    after_write: 20s
    request: {method: PUT, query: '^(acl|policy|notification|logging|replication)\b'}
    response: {status: [400, 403], code: [AccessDenied, AccessControlListNotSupported, InvalidArgument]}

  # ---- Something that was just deleted has not let go yet. One that is still there reads the same, so
  # these wait long only after a delete.

  - name: aws-still-in-use
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    response:
      status: 4xx
      errors:
        AccessGrantsLocationNotEmptyError: '*'
        AnalysisExistsForNetworkInsightsPath: '*'
        BadRequestException: cannot delete detector while it has invited or associated members
        ClientException: authorized applications
        ClusterContains*: '*'
        ConflictException:
          - Cannot disable Macie while associated with an administrator account
          - while it is in use by 1 or more Voice Connectors
        DeleteConflict: currently in use by arn
        DependencyViolation: '*'
        DirectConnectClientException: has non-deleted Private IP VPN
        DistributionNotDisabled: '*'
        FileSystemInUse: '*'
        InvalidBucketState: is in an invalid state
        InvalidGatewayRequestException: The specified gateway is not connected
        InvalidGlobalClusterState*: is not empty
        InvalidGroup.InUse: '*'
        InvalidInputException: Cannot disable Security Hub on the Security Hub administrator
        InvalidOperationException: still in use
        InvalidParameterValueException: because it is a replicated function
        InvalidRequestException:
          - Related backup plan selections must be deleted
          - Unable to delete VPC endpoint
          - in-use by these location(s)
          - there are still child groups attached
          - Please wait for 5 minutes after deprecation
          - a secret with this name is already scheduled for deletion
        InvalidSnapshot.InUse: '*'
        LastDeliveryChannelDeleteFailedException: there is a running configuration recorder
        ResourceConflictException: To delete this capacity provider, first remove its association
        ResourceInUse: is currently in use by a listener
        ResourceNotDisabled: '*'
        TrustStoreInUse: is currently in use by a listener
        ValidationException:
          - Rule can't be deleted since it has targets
          - cannot be deleted because it is subscribed to
          - cannot be deleted due to existing
          - has existing association with service networks
        WAFAssociatedItemException: '*'
        WAFReferencedItemException: '*'

  # On a create, these codes mean that the name is taken.
  - name: aws-delete-in-use
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    request:
      method: POST
      headers: *form
      body: '(\A|&)Action=Delete(AutoScalingGroup|LaunchConfiguration|WarmPool|Volume|Role|User)\b'
    response:
      status: 4xx
      code: [ResourceInUse, VolumeInUse, DeleteConflict]

  - name: aws-delete-in-use-json
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    request:
      headers:
        X-Amz-Target:
          - '.*\.Delete(Certificate|(Organization)?(ConfigRule|ConformancePack)|RemediationConfiguration|ServiceAction|Namespace|Table|Backup)'
          - '.*\.(PutClusterCapacityProviders|PutOrganizationConformancePack)'
    response:
      status: 4xx
      code: [ResourceInUse, ResourceInUseException]

  # To CreateTable, the same words mean that the name is taken.
  - name: aws-table-busy
    safe_to_resend: true
    request: {headers: {X-Amz-Target: 'DynamoDB_\d+\.UpdateTable'}}
    response:
      status: 400
      errors: {ResourceInUseException: [is being created, is being updated, are being, still in use]}
      not: {message: Table is being deleted}

  - name: aws-delete-in-use-rest
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    request:
      method: DELETE
      path: '^/(20[\d-]+/event-source-mappings|queues|ledgers|policies)/' # Lambda, Connect, QLDB, IoT
    response:
      status: 4xx
      code: [ResourceInUseException, DeleteConflictException]

  # Secrets Manager deletes in the background, even when it is told to skip the recovery window.
  - name: aws-secret-just-deleted
    safe_to_resend: true
    after_delete: {within: 1m, unseen: 4s}
    request: {headers: {X-Amz-Target: 'secretsmanager\.CreateSecret'}}
    response:
      status: 400
      errors: {InvalidRequestException: [scheduled for deletion, was deleted]}

  # ---- Failures

  # A model call stores nothing.
  - name: aws-model-unavailable
    safe_to_resend: true
    request: {method: POST, path: '^/model/.+/(converse|invoke)[\w-]*$'}
    response: {status: 503}

  # S3 commits to a 200 before it assembles or copies an object, and reports failure in the body.
  - name: aws-s3-complete-upload
    safe_to_resend: true
    request: {method: POST, query: '(^|&)uploadId='}
    response: &error-in-a-200
      status: 200
      body: '\A\s*(<\?xml[^>]*>\s*)?<Error>\s*<Code>(InternalError|SlowDown|ServiceUnavailable)<'

  - name: aws-s3-copy
    safe_to_resend: true
    request:
      method: PUT
      headers: {x-amz-copy-source: '.+'}
    response: *error-in-a-200

  # The body was damaged on the way. A wrong checksum reads the same.
  - name: aws-bad-digest
    max_attempts: 2
    response: {status: 400, code: BadDigest}

  - name: aws-request-timeout
    response:
      status: 400
      code: [RequestTimeout, RequestTimeoutException, QueryTimeoutException]

  # Some services report a failure of their own with a 400.
  - name: aws-internal-error
    response:
      status: 400
      code: *failures

  - name: aws-server-error
    response: {status: [500, 502-504]}
    delay: *retry-after

routes:
  # Named like reads, but Cognito sends a code, spends a refresh token or makes an identity, and Step
  # Functions hands out a task.
  - name: aws-get-with-effect
    request:
      method: POST
      headers: {X-Amz-Target: '.*\.Get(UserAttributeVerificationCode|TokensFromRefreshToken|Id|ActivityTask)'}
    idempotent: false

  # An append, which fails on a repeat because the object has grown.
  - name: aws-s3-append
    request: {method: PUT, headers: {x-amz-write-offset-bytes: '.+'}}
    idempotent: false

  # Most protocols send reads as a POST.
  - name: aws-json-read
    request:
      method: POST
      headers: {X-Amz-Target: '.*\.((Describe|List|Get|BatchGet|BatchDescribe|TransactGet|Search|Lookup)[A-Z]\w*|Query|Scan|FilterLogEvents)'}
    idempotent: true

  - name: aws-query-read
    request:
      method: POST
      headers: *form
      body: '(\A|&)Action=(Describe|List|Get)[A-Z]'
    idempotent: true

  - name: aws-rest-read
    request:
      method: POST
      path: '^(/service/[\w.]+/operation)?/((Describe|List|Get|BatchGet|Search)[A-Z]\w*|(describe|list|get|batch-get|search)-[a-z-]+)$'
      not: {query: '.'}
    idempotent: true

  # A repeat with the same token returns the first result. The SDKs fill the token in.
  - name: aws-client-token
    request:
      method: POST
      headers: *form
      body:
        - '&ClientToken=[^&]'
        - '(\A|&)Action=\w*Stack(Set|Instances)\w*&(.*&)?(OperationId|ClientRequestToken)=[^&]'
    idempotent: true

  - name: aws-json-token
    request:
      method: [POST, PUT, PATCH]
      headers: {Content-Type: 'application/(json|x-amz-json).*'}
      body: '(Token|RequestId)"'
      json:
        $['clientToken','ClientToken','clientRequestToken','ClientRequestToken','IdempotencyToken','idempotencyToken','CreatorRequestId','creatorRequestId','CreationToken','UpdaterRequestId','ProvisionToken','TerminateToken','ExecuteToken']: '[^{\[].+'
      not:
        # The busiest calls have no token, which spares searching their bodies.
        - headers: {X-Amz-Target: 'DynamoDB_\d+\.(\w+Item|Query|Scan)|AmazonSQS\.\w+|\w+\.Put(Record\w*|LogEvents|Events)'}
        # Here the field is something else, or its purpose is not documented.
        - headers: {X-Amz-Target: '.*(ThirdPartyJob\w*|\.StartSandbox|StatisticAnnotation|\.RejectAccountLinkInvitation)'}
        - path: '/lensReviews/.+/upgrade$'
        # Here the whole body is the caller's own data.
        - path: |-
            (?x) invocations | /invoke | /sample | /@?connections/ | /archives$ | /changesets$ | /shadow$ | /succeed$
              | /(content|utterance|publish|agentProfile|hostedconfigurationversions|documents/batch|lineage/events)$
              | ^/(topics|resource-positions)/ | ^/(v1|subscribe|apikeys|restapis|tables/rows|WriteGetObjectResponse)$
              | /_(doc|create|update|bulk) | /graphql$ | ^/restapis/[^/]+(/documentation/parts)?$
    idempotent: true

  - name: aws-header-token
    request:
      method: [POST, PUT, PATCH]
      headers: {X-Amz-Client-Token: '.+'}
    idempotent: true

  - name: aws-other-header-token
    request:
      method: [POST, PUT]
      headers: {X-Amzn-Client-Token: '.+'}
    idempotent: true

  - name: aws-wickr-token
    request:
      method: [POST, PUT, PATCH]
      path: '^/networks\b'
      headers: {X-Client-Token: '.+'}
    idempotent: true

  # Elsewhere an UpdateToken is a version, which a repeat would find stale.
  - name: aws-update-token
    request:
      method: POST
      headers: {X-Amz-Target: 'AWS242ServiceCatalogService\.UpdateProvisionedProduct'}
      json: {$.UpdateToken: '.+'}
    idempotent: true

  - name: aws-xml-token
    request:
      method: POST
      path: '^/v20180820/(jobs|async-requests/mrap/[a-z-]+)$' # S3 Control
      body: '<Client(Request)?Token>[^<]'
    idempotent: true

  - name: aws-request-id
    request:
      method: POST
      path: '^/(prod/|run|workflow|configuration)'
      host: '^(medialive|(\w+-)?omics)\.'
      json: {$.requestId: '.+'}
    idempotent: true

  - name: aws-query-token
    request:
      method: [POST, PUT, PATCH]
      query: '(^|&)[cC]lient(-token|Token|RequestToken)=[^&]'
    idempotent: true

  # In CBOR, a byte with the text's length comes before the key and before its value.
  - name: aws-cbor-token
    request:
      method: POST
      path: '^/service/[\w.]+/operation/'
      body: '(\x6b[cC]lientToken|\x72[cC]lientRequestToken|\x70IdempotencyToken|\x70CreatorRequestId)[\x61-\x78]'
      not: {path: 'ThirdPartyJob|/(StartSandbox|RejectAccountLinkInvitation)$'}
    idempotent: true

  # The query protocol also accepts a write as a GET.
  - name: aws-query-get-write
    request:
      method: GET
      query: '(^|&)Action='
      not: {query: '(^|&)Action=(Describe|List|Get)[A-Z]'}
    idempotent: false

  # Every PUT of S3 replaces an object, a part or a setting. At an endpoint that serves all services,
  # the signature names the service, and only S3 takes a request without one.
  - name: aws-s3-put
    request: &s3-put
      method: PUT
      not:
        - {host: '\.(amazonaws\.com(\.cn)?|api\.aws)$', not: {host: &s3-host '(^|\.)s3(express-[\w-]+|-[a-z0-9-]+)?\.'}}
        - headers: {Authorization: 'AWS4-.*'}
          not: &s3-signature {headers: {Authorization: '.*/s3(express|-outposts)?/aws4_request.*'}}
        - {headers: {Content-Type: 'application/json.*'}, not: [*s3-signature, {host: *s3-host}, {query: 'Signature='}]}
    idempotent_methods: true

  - name: aws-replacing-put
    request:
      method: PUT
      path: &replacing
        - '^/20[\d-]+/(functions|event-source-mappings|code-signing-configs)/' # Lambda
        - '^/restapis/[^/]+/(resources|gatewayresponses)/' # API Gateway
        - '^/2015-02-01/(file-systems|mount-targets)/' # EFS
        - '^/v2/email/(account|configuration-sets|templates)/' # SES
        - '^/[^/]+/vaults/[^/]+/multipart-uploads/' # Glacier
        - '^/snapshots/[^/]+/blocks/' # EBS
        - '^/tags/'
    idempotent_methods: true

  - name: aws-other-put
    request: {method: PUT, not: [*s3-put, {path: *replacing}]}
    idempotent: false

  # Each DELETE names what it removes.
  - name: aws-delete
    request: {method: DELETE}
    idempotent_methods: true
