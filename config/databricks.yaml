# yaml-language-server: $schema=abide.schema.json
#
# A Databricks workspace that may still be provisioning. With DATABRICKS_HOST and DATABRICKS_TOKEN set:
#
#   abide run -c databricks.yaml --wait -- terraform apply

upstreams:
  databricks:
    url: ${origin:DATABRICKS_HOST:-workspace.example} # like the SDKs, this adds https:// and drops any path or query
    listen: ${ABIDE_LISTEN:-127.0.0.1:8080}
    env: DATABRICKS_HOST
    presets: databricks
    readiness:
      # This call fails, on and off, until the workspace has its worker environment. Requests can still
      # fail after it passes, and the preset retries those.
      passes: 5
      probes:
        - path: /api/2.0/clusters/list-node-types
          headers:
            Authorization: Bearer ${DATABRICKS_TOKEN:-unset} # for the probe alone; clients send their own
          blocked_on: {status: 401}
