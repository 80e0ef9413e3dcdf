apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - job.yaml

# Every workload with this label gets the sidecar.
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|ReplicaSet|ReplicationController|Job
      labelSelector: abide=sidecar
  - path: sidecar-cronjob.yaml
    target:
      kind: CronJob
      labelSelector: abide=sidecar

# Build the Dockerfile, push it, and name it here.
images:
  - name: abide
    newName: registry.example.com/abide
    newTag: 0.2.0

configMapGenerator:
  - name: abide
    files: [abide.yaml]
    options:
      # The name stays, so an edit reaches running pods and abide reloads it.
      disableNameSuffixHash: true
