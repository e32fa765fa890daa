apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: lvm
driver: lvm.blockdock.example
deletionPolicy: Delete
