# The patch of sidecar.yaml, for a CronJob, whose pod template lies deeper. Change the two together.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: any
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          annotations:
            prometheus.io/scrape: "true"
            prometheus.io/port: "9901"
        spec:
          initContainers:
            - name: abide
              image: abide
              args: [serve, --config, /etc/abide/abide.yaml]
              restartPolicy: Always
              ports:
                - name: abide-admin
                  containerPort: 9901
              startupProbe:
                httpGet: {path: /healthz, port: 9901}
                periodSeconds: 1
                failureThreshold: 30
              livenessProbe:
                httpGet: {path: /healthz, port: 9901}
                timeoutSeconds: 5
              resources:
                requests: {cpu: 10m, memory: 32Mi}
                limits: {memory: 128Mi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 65532
                runAsGroup: 65532
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - {name: abide-config, mountPath: /etc/abide, readOnly: true}
                - {name: abide-spool, mountPath: /tmp}
                - {name: abide-data, mountPath: /var/lib}
          volumes:
            - name: abide-config
              configMap: {name: abide}
            - name: abide-spool
              emptyDir: {sizeLimit: 1200Mi}
            - name: abide-data
              emptyDir: {}
