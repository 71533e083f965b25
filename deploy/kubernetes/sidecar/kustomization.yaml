# One rollout in one pod, with a gateway of its own. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
configMapGenerator:
  - name: rollway-sidecar
    files:
      - rollway.toml
