# Gives each gateway a name of its own. A session lives on one, so nothing balances between them.
apiVersion: v1
kind: Service
metadata:
  name: rollway
spec:
  clusterIP: None
  # A gateway that is draining must still be found, to finish and pull its sessions.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rollway
    app.kubernetes.io/component: gateway
  ports:
    - {name: agents, port: 7420}
    - {name: control, port: 7421}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rollway
spec:
  serviceName: rollway
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: rollway
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels: *labels
    spec:
      # 60 s for calls under way, 5 s for sidecars, and 25 s for an export.
      terminationGracePeriodSeconds: 100
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rollway
          image: rollway
          args:
            - serve
            - --config=/config/rollway.toml
            # On 0.0.0.0 any IP address passes the Host check, as the kubelet's probes need.
            - --listen=0.0.0.0:7420
            - --control=0.0.0.0:7421
            - --advertise=http://$(POD_NAME).rollway.$(NAMESPACE).svc:7420
            - --allow-host=$(POD_NAME).rollway
            - --allow-host=$(POD_NAME).rollway.$(NAMESPACE).svc.cluster.local
            - --drain-timeout=60
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: ROLLWAY_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: rollway, key: admin-token}}
          envFrom:
            - secretRef: {name: rollway-bucket, optional: true}
          ports:
            - {name: agents, containerPort: 7420}
            - {name: control, containerPort: 7421}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: data, mountPath: /data}
          startupProbe:
            httpGet: {path: /healthz, port: control}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: control}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: control}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "4", memory: 4Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: config, configMap: {name: rollway}}
        - name: secrets
          secret:
            secretName: rollway
            items: [{key: upstream-key, path: upstream-key}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
