apiVersion: v1
kind: Namespace
metadata:
  name: csi-lvm
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: lvm.blockdock.example
spec:
  attachRequired: false
  storageCapacity: true
  fsGroupPolicy: File
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lvm
provisioner: lvm.blockdock.example
# The scheduler picks a node with enough capacity, and that node provisions the volume.
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
