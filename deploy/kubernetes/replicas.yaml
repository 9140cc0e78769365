# Each pod is one replica: Triton, the engine and the frontend. scaling.yaml sets their number.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinksplit
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: thinksplit}
  strategy:
    # A rollout needs one spare GPU, and never lowers the capacity.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/name: thinksplit}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9000"
        prometheus.io/path: /metrics
    spec:
      # The preStop pause, the drain timeout, and a minute to unload.
      terminationGracePeriodSeconds: 675
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: thinksplit}
      containers:
        - name: thinksplit
          image: thinksplit
          args:
            - thinksplit
            - serve
            - /model
            - --engine=tensorrt_llm
            - --served-model-name=model
            - --host=0.0.0.0
            # The default 16,384 tokens at 30 a second take 546 s.
            - --drain-timeout=600
            # Just within the startup probe, so that a load that hangs says how far it came.
            - --start-timeout=1740
          env:
            - {name: HF_HUB_OFFLINE, value: "1"}
            - name: THINKSPLIT_API_KEY
              valueFrom:
                secretKeyRef: {name: thinksplit, key: api-key}
          ports:
            - {name: http, containerPort: 9000}
          # It is ready once the model has loaded, for which this allows half an hour.
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Requests still arrive until the proxies have heard that the pod is going.
            preStop:
              exec: {command: [sleep, "15"]}
          resources:
            requests: {cpu: "4", memory: 48Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            # With a driver older than the image's CUDA, the entry point has to write.
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: model
          persistentVolumeClaim: {claimName: thinksplit-model, readOnly: true}
        # The usual 64 MB are too little for Triton's Python models and for NCCL.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
        - name: scratch
          emptyDir: {}
---
# Headless, so that its name resolves to every ready pod and the proxy can choose among them.
apiVersion: v1
kind: Service
metadata:
  name: thinksplit-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: thinksplit}
  ports:
    - {name: http, port: 9000, targetPort: http}
