apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: csi-lvm
resources: [driver.yaml, rbac.yaml, daemonset.yaml]
configMapGenerator:
  - name: csi-lvm
    literals:
      - KUBELET_DIR=/var/lib/kubelet
      - VOLUME_GROUP=kube_vg
      - THIN_POOL=
      - OVERCOMMIT=1
      - METRICS_ADDRESS=
transformers: [../kubelet-dir]
