apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
configMapGenerator:
  - name: csi-lvm
    namespace: csi-lvm
    behavior: merge
    literals:
      - KUBELET_DIR=/var/snap/microk8s/common/var/lib/kubelet
transformers: [../kubelet-dir]
