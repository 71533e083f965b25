"""A stand-in for one Kubernetes node, which runs manifests in namespaces with no engine."""
