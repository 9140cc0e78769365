# Needs the metric in the custom metrics API, for example from Prometheus and its adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: thinksplit
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: thinksplit}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # It counts queued requests too, so it keeps rising where a GPU's use has long been 100%.
    - type: Pods
      pods:
        metric: {name: thinksplit_live_streams}
        target: {type: AverageValue, averageValue: "64"}
  behavior:
    # A replica takes minutes to start, and its prefix cache goes with it.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thinksplit
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: thinksplit}
