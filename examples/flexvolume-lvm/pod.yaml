apiVersion: v1
kind: Pod
metadata:
  name: lvm-example
spec:
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -c, 'date >>/data/starts; exec sleep 86400']
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      flexVolume:
        driver: kubernetes.io/lvm
        fsType: ext4
        options:
          volumeID: vol1
          size: 1000m
          volumegroup: kube_vg
