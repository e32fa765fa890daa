# The shipped MicroK8s overlay with a user's settings. The test's cluster has no pod network and no kube-proxy, so the
# patch points the sidecars directly at the API server. They still use their own service account.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../csi-lvm/deploy/microk8s]
configMapGenerator:
  - name: csi-lvm
    namespace: csi-lvm
    behavior: merge
    literals: [VOLUME_GROUP=thin_vg, THIN_POOL=pool]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: csi-lvm, namespace: csi-lvm}
      spec:
        template:
          spec:
            hostNetwork: true
            containers:
              - name: provisioner
                env: [{name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}, {name: KUBERNETES_SERVICE_PORT, value: "6443"}]
              - name: resizer
                env: [{name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}, {name: KUBERNETES_SERVICE_PORT, value: "6443"}]
