# yaml-language-server: $schema=abide.schema.json
#
# Cruise Control, which needs minutes of metrics before it can propose anything.
#
#   CRUISE_CONTROL_URL=http://cruise-control:9090 abide serve -c cruise-control.yaml

upstreams:
  cruise-control:
    url: ${CRUISE_CONTROL_URL:-http://127.0.0.1:9090}
    listen: ${ABIDE_LISTEN:-127.0.0.1:8080}
    presets: cruise-control
    readiness:
      passes: 1
      interval: 2500ms # each probe takes one of five task slots, which are freed every 5 s
      probes:
        # The status is 200 even when it is not ready, so the body decides. isProposalReady is no guide: a goal
        # that cannot be met keeps it false, and would hold the call that repairs the cluster.
        - path: /kafkacruisecontrol/state?json=true
          expect:
            json: {'$.MonitorState.state': 'RUNNING|SAMPLING|PAUSED|TRAINING'}
            not: {json: {'$.MonitorState.numMonitoredWindows': '0'}}
