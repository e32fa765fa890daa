# Adds VolumeSnapshots. The cluster needs their CRDs, and a snapshot controller with --enable-distributed-snapshotting.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [class.yaml]
patches:
  - target: {kind: DaemonSet, name: csi-lvm}
    patch: |
      - op: add
        path: /spec/template/spec/containers/-
        value:
          name: snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.4.0
          args: [--csi-address=/csi/csi.sock, --node-deployment]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          volumeMounts:
            - {name: socket, mountPath: /csi}
  - target: {kind: ClusterRole, name: csi-lvm}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [snapshot.storage.k8s.io]
          resources: [volumesnapshotclasses]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [snapshot.storage.k8s.io]
          resources: [volumesnapshotcontents, volumesnapshotcontents/status]
          verbs: [get, list, watch, update, patch]
