# "make help" lists the targets. CONTRIBUTING.md says what each needs.

SHELL := bash
.SHELLFLAGS := -o pipefail -ec
.DEFAULT_GOAL := help
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

modules := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/.*'))
# Only the test programs run as root, so nothing in the checkout or Go's caches becomes root's.
as_root := $(if $(filter 0,$(shell id -u)),,-exec 'sudo --preserve-env=CI,BLOCKDOCK_TEST_MODE')
go_test := go test $(as_root) -count=1 -timeout=30m
in_each_module = for module in $(modules); do (cd $$module && $(1)); done
# These packages have tests that take their namespace from BLOCKDOCK_TEST_MODE.
modal := ./mount/... ./devwatch/... ./attach ./attach/loop/...

.PHONY: help setup test test-full test-host test-namespace test-old-kernel cross lint

help:
	@sed -n 's/^## //p' $(MAKEFILE_LIST)

## setup: install the Debian packages that the tests need
setup:
	@scripts/setup.sh

## test: set up, then run the host's tests in each mode and the guest's quick ones
test: setup test-host test-namespace test-old-kernel test-guest

## test-full: the same, with the guest's slow suites and a real kubelet [KERNEL=6.1|6.12]
test-full: setup test-host test-namespace test-old-kernel test-guest-full

## test-host: run the tests that need no guest, with the race detector
test-host:
	$(call in_each_module,$(go_test) -race ./...)

## test-namespace: run the tests of mount, devwatch and attach through a second namespace
## test-old-kernel: run them without the system calls that Linux 4.18 lacks
test-namespace test-old-kernel:
	BLOCKDOCK_TEST_MODE=$(@:test-%=%) $(go_test) $(modal)

## cross: build without cgo for each platform, and the tests too for macOS
cross:
	for platform in linux/amd64 linux/arm64 darwin/arm64; do \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build ./...; \
	done
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go vet ./...

## lint: run golangci-lint on all code and tests, and check that go.mod is tidy
lint:
	$(call in_each_module,golangci-lint run ./... && go mod tidy -diff)

include mk/*.mk
