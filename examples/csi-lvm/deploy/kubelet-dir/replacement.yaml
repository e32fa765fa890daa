apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: kubelet-dir
replacements:
  - source: {kind: ConfigMap, name: csi-lvm, fieldPath: data.KUBELET_DIR}
    targets:
      - select: {kind: DaemonSet, name: csi-lvm}
        fieldPaths:
          - spec.template.spec.volumes.[name=socket].hostPath.path
          - spec.template.spec.volumes.[name=registration].hostPath.path
        options: {delimiter: /plugins, index: 0}
