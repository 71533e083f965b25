# A rollout's pod reaches the gateways' port for agents, and the DNS that names them. Nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rollway-rollouts
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rollway
      app.kubernetes.io/component: rollout
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: rollway
              app.kubernetes.io/component: gateway
      ports:
        - {protocol: TCP, port: 7420}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
# Only pods labelled for it reach the control port: a trainer, or a scraper of /metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rollway-gateways
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rollway
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: rollway
              app.kubernetes.io/component: rollout
      ports:
        - {protocol: TCP, port: 7420}
    - from:
        - podSelector:
            matchLabels: {rollway/control: "true"}
      ports:
        - {protocol: TCP, port: 7420}
        - {protocol: TCP, port: 7421}
