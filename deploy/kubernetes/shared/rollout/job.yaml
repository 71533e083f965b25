# The trainer puts a session's `url` and `key` in the Secret `session`. This pod holds nothing else,
# and cannot reach the control port: the scorer leaves the reward in the pod's status, and the
# trainer finishes the session with it.
apiVersion: batch/v1
kind: Job
metadata:
  name: rollout
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    metadata:
      # The NetworkPolicy finds the pod by these.
      labels:
        app.kubernetes.io/name: rollway
        app.kubernetes.io/component: rollout
    spec:
      restartPolicy: Never
      # 25 s for calls under way.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: tunnel
          image: rollway-tunnel
          restartPolicy: Always
          args: [tunnel, --gateway=$(GATEWAY), --key-file=/session/key]
          env:
            - name: GATEWAY
              valueFrom: {secretKeyRef: {name: session, key: url}}
          volumeMounts:
            - {name: session, mountPath: /session, readOnly: true}
          startupProbe:
            exec: &probe {command: [/rollway, probe, "http://127.0.0.1:7400"]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: *probe
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

        # An init container, so that it and all that it started are gone before it is graded.
        - name: agent
          image: agent
          workingDir: /work
          env:
            - {name: HOME, value: /tmp}
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:7400/v1"}
            - {name: OPENAI_API_KEY, value: placeholder}
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:7400"}
            - {name: ANTHROPIC_API_KEY, value: placeholder}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: agent-tmp, mountPath: /tmp}
          resources: &task-resources
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

      containers:
        - name: scorer
          image: scorer
          workingDir: /work
          env:
            - {name: HOME, value: /tmp}
            - {name: REWARD_FILE, value: /dev/termination-log}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: scorer-tmp, mountPath: /tmp}
          resources: *task-resources
          securityContext: *confined

      volumes:
        - name: session
          secret:
            secretName: session
            items: [{key: key, path: key}]
        - {name: work, emptyDir: {}}
        - {name: agent-tmp, emptyDir: {}}
        - {name: scorer-tmp, emptyDir: {}}
