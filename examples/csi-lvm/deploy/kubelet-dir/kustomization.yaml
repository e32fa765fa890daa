# Copies the setting KUBELET_DIR into the hostPath volumes. An overlay that changes it lists this under transformers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replacement.yaml]
