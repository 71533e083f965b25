# The containers run in the order written, each once the one before has ended with 0. So the agent
# and all that it started are gone before it is graded. If one fails, rollway is stopped, and
# exports the rollout as `aborted`, with no reward.
apiVersion: batch/v1
kind: Job
metadata:
  name: rollout
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollway
        app.kubernetes.io/component: sidecar-rollout
      annotations:
        rollway/group: example
    spec:
      restartPolicy: Never
      # 25 s for calls under way, 5 s for sidecars, and 50 s for the export.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: rollway
          image: rollway
          restartPolicy: Always
          args:
            - run
            - --config=/config/rollway.toml
            # The same id after a restart resumes the session.
            - --session=$(POD_UID)
            - --group=$(GROUP)
            - '--meta={"pod": "$(POD_NAME)"}'
            # A socket in a volume that neither the agent nor the scorer has.
            - --control=unix:/data/control.sock
          env:
            - &pod-uid
              name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GROUP
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['rollway/group']"}}
          envFrom:
            - secretRef: {name: rollway-bucket}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: data, mountPath: /data}
          # No liveness probe: its SIGTERM would end the rollout. The Job's deadline bounds a hang.
          startupProbe:
            exec: {command: [/rollway, probe, "http://127.0.0.1:7400"]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec: {command: [/rollway, probe, "unix:/data/control.sock"]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            # The export holds a rollout's calls whole, up to 1 GiB.
            limits: {cpu: "1", memory: 2Gi}
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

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
          securityContext: &task-confined
            <<: *confined
            runAsUser: 1000
            runAsGroup: 1000

        # Calls that are made while it is graded must not join the rollout.
        - name: close
          image: rollway
          args: [session, close, $(POD_UID), "--connect=unix:/data/control.sock", --retry-for=600]
          env: [*pod-uid]
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
          resources: &step-resources
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 64Mi}
          securityContext: *confined

        # It may run the agent's code, so it holds no token: it leaves a number in a file.
        - name: scorer
          image: scorer
          workingDir: /work
          env:
            - {name: HOME, value: /tmp}
            - {name: REWARD_FILE, value: /score/reward}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: score, mountPath: /score}
            - {name: scorer-tmp, mountPath: /tmp}
          resources: *task-resources
          securityContext: *task-confined

      containers:
        # The Job is complete only when the bucket has the rollout.
        - name: publish
          image: rollway
          args:
            - session
            - finish
            - $(POD_UID)
            - --connect=unix:/data/control.sock
            - --retry-for=600
            - --reward-file=/score/reward
            - --wait-for-export
          env: [*pod-uid]
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: score, mountPath: /score, readOnly: true}
          resources: *step-resources
          securityContext: *confined

      volumes:
        - {name: config, configMap: {name: rollway-sidecar}}
        - name: secrets
          secret:
            secretName: rollway
            items: [{key: upstream-key, path: upstream-key}]
        - {name: data, emptyDir: {}}
        - {name: work, emptyDir: {}}
        - {name: score, emptyDir: {}}
        - {name: agent-tmp, emptyDir: {}}
        - {name: scorer-tmp, emptyDir: {}}
