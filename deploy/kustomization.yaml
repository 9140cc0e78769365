# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/replicas.yaml
  - kubernetes/scaling.yaml
  - kubernetes/proxy.yaml
configMapGenerator:
  - name: thinksplit-proxy
    files: [haproxy.cfg]
images:
  # Add `newName`, with the registry that you pushed the image to.
  - name: thinksplit
    newTag: 0.1.0
