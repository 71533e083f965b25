# Gateways that many rollouts share, and the network rules for both. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - network-policy.yaml
configMapGenerator:
  - name: rollway
    files:
      - rollway.toml
