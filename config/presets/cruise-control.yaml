# Cruise Control for Apache Kafka.
#
# Nearly every failure is a 500, transient or not, so only the text tells them apart. It is plain
# unless the query has json=true, and then Gson writes ' as \u0027. A phrase counts where a message
# starts: at the top, after "due to: '", or after the name of the exception that wraps it.
#
# Sources:
#   linkedin/cruise-control, under cruise-control/src/main/java/com/linkedin/kafka/cruisecontrol/:
#     KafkaCruiseControl.java, analyzer/GoalOptimizer.java, executor/Executor.java,
#     servlet/CruiseControlEndPoint.java, servlet/KafkaCruiseControlServletUtils.java,
#     servlet/UserTaskManager.java, monitor/LoadMonitorState.java,
#     monitor/task/LoadMonitorTaskRunner.java
#   strimzi/strimzi-kafka-operator: CruiseControlApiImpl.java
description: Cruise Control while it gathers metrics, is at capacity or runs another execution.
deadline: 2m # Strimzi sets no timeout by default
error_members: {errorMessage: '{{message}}'}

env:
  - {name: CRUISE_CONTROL_URL, scheme: http, ignore_path: true}

recognize:
  - response: {headers: {Cruise-Control-Version: '.+'}}
  - response: {body: 'linkedin\.(kafka\.)?cruisecontrol'}

# The status is 200 even when it is not ready. isProposalReady is no guide: a goal that cannot be met
# keeps it false, and would hold the call that repairs the cluster.
readiness:
  passes: 1
  interval: 2500ms # each probe takes one of five task slots, which are freed every 5 s
  probes:
    - path: /kafkacruisecontrol/state?json=true
      expect:
        json: {'$.MonitorState.state': 'RUNNING|SAMPLING|PAUSED|TRAINING'}
        not: {json: {'$.MonitorState.numMonitoredWindows': '0'}}

rules:
  # Checked first, because a stack trace can also name a transient exception.
  - name: cruise-control-permanent
    action: pass
    response:
      status: 500
      body: 'Broker \[?[\d, ]+\]? does not exist|Missing hard goals|Insufficient number of racks|Unexpected header '

  # Refused before a task is created.
  - name: cruise-control-at-capacity
    safe_to_resend: true
    response:
      status: 500
      body: '(\A|"errorMessage"\s*:\s*"|due to: (\\u0027|\x27)|Exception: )There are already \d+ active user tasks'

  # A failed task is cached for a day, and asking for it by id returns the same failure.
  - name: cruise-control-failed-task
    action: pass
    request:
      headers: {User-Task-ID: '.+'}
    response: {status: 500}

  # The sampler is in the middle of a round, and nothing was changed.
  - name: cruise-control-monitor-busy
    safe_to_resend: true
    response:
      status: 500
      body: 'Cannot (pause the load monitor because it|bootstrap because the load monitor|start model training because the load monitor) (is )?in (SAMPLING|LOADING) state'

  # The load model is incomplete, so no proposal was made and nothing ran.
  - name: cruise-control-not-enough-metrics
    safe_to_resend: true
    response:
      status: 500
      body: '(\A|"errorMessage"\s*:\s*"|due to: (\\u0027|\x27)|Exception: )([\w.]*NotEnoughValidWindowsException|Unable to generate proposal since load monitor is in LOADING|Cannot get proposal because (load monitor is in (LOADING|BOOTSTRAPPING) state|model completeness is not met))'

  # Refused before it starts. The resent request runs once the other execution ends; to be told
  # instead, list this rule in disable_rules.
  - name: cruise-control-ongoing-execution
    safe_to_resend: true
    response:
      status: 500
      body: '(\A|"errorMessage"\s*:\s*"|due to: (\\u0027|\x27)|Exception: )([\w.]*OngoingExecutionException|Cannot (start a new execution|execute new proposals) while there (is an ongoing execution|are ongoing (partition|leadership) reassignments))'

routes:
  # Admin actions that are sent as GET.
  - name: cruise-control-get-action
    request: {method: GET, path: '(?i)/(bootstrap|train)/?$'}
    idempotent: false

  # These need no load model, and are how one watches, stops or repairs a Cruise Control that is not ready.
  - name: cruise-control-no-model-needed
    request:
      path: '(?i)/(state|kafka_cluster_state|user_tasks|stop_proposal_execution|(pause|resume)_sampling|bootstrap|admin|review(_board)?|permissions)/?$'
    gate: false

  - name: cruise-control-task-poll
    request:
      headers: {User-Task-ID: '.+'}
    gate: false
