# A Service alone has affinity only by client address, so HAProxy stands in front of the replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinksplit-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: thinksplit-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: thinksplit-proxy}
    spec:
      # The image's stop signal lets open connections finish.
      terminationGracePeriodSeconds: 675
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:3.2
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, since HAProxy uses no search domains.
            - name: REPLICAS
              value: thinksplit-replicas.$(NAMESPACE).svc.cluster.local:9000
            - {name: PROXY_ADDRESS, value: ":9000"}
          ports:
            - {name: http, containerPort: 9000}
          # The proxy answers this itself, so it is ready while the replicas still load.
          readinessProbe:
            httpGet: {path: /health/proxy, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
          lifecycle:
            preStop:
              exec: {command: [sleep, "15"]}
          # A request holds up to three of haproxy.cfg's buffers.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: thinksplit-proxy}
---
# What clients call.
apiVersion: v1
kind: Service
metadata:
  name: thinksplit
spec:
  selector: {app.kubernetes.io/name: thinksplit-proxy}
  ports:
    - {name: http, port: 9000, targetPort: http}
