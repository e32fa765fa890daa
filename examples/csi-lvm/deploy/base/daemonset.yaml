apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-lvm
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: csi-lvm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: csi-lvm}
    spec:
      serviceAccountName: csi-lvm
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      # The driver enters the host's namespaces through /proc/1, so it needs no mount of /dev or of kubelet's directory.
      hostPID: true
      containers:
        - name: driver
          image: csi-lvm:dev
          args:
            - --endpoint=unix:///csi/csi.sock
            - --node-id=$(NODE_NAME)
            - --host-proc=/proc/1
            - --kubelet-dir=$(KUBELET_DIR)
            - --volume-group=$(VOLUME_GROUP)
            - --thin-pool=$(THIN_POOL)
            - --overcommit=$(OVERCOMMIT)
            - --metrics-address=$(METRICS_ADDRESS)
          envFrom:
            - configMapRef: {name: csi-lvm}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: socket, mountPath: /csi}

        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.18.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=$(KUBELET_DIR)/plugins/lvm.blockdock.example/csi.sock
            - --timeout=30s
          envFrom:
            - configMapRef: {name: csi-lvm}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}

        # Each node provisions its own volumes and publishes its own capacity.
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.3.0
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --immediate-topology=false
            - --enable-capacity
            - --capacity-ownerref-level=0
            - --timeout=2m
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            - {name: socket, mountPath: /csi}

        # The leader records a claim's new size. Kubelet then calls NodeExpandVolume on the volume's node.
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.2.0
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --handle-volume-inuse-error=false
          volumeMounts:
            - {name: socket, mountPath: /csi}

      # ../kubelet-dir sets the prefix of these paths.
      volumes:
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/lvm.blockdock.example, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
