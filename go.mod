module github.com/blockdock/blockdock

go 1.27.0

require (
	github.com/google/go-cmp v0.7.0
	github.com/moby/sys/mountinfo v0.8.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.51.0
	k8s.io/klog/v2 v2.140.0
	k8s.io/mount-utils v0.38.0
	k8s.io/utils v0.0.0-20261209134722-0fdc4ec4e9cd
)

require (
	github.com/go-logr/logr v1.4.4 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
)
