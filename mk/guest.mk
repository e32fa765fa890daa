# Tests that run in a QEMU guest. See docs/maintainers/guest-tests.md.

KERNEL ?= 6.1
GUEST_JOBS ?= 2
GUEST_TIMEOUT ?= 15m

guest_tags := guest
guest_runner = $(CURDIR)/bin/guest-runner
guest_select := --files-without-match '^//go:build.*[^!]full'
guest_files = $(shell grep -r --include='*_guest_test.go' --exclude-dir='.?*' $(guest_select) .)
guest_packages = $(patsubst %/,%,$(or $(PKG),$(sort $(dir $(guest_files)))))

# The environment carries the patterns past the shell. The runner leaves out all but guest tests.
export GUEST_RUN := $(or $(value RUN),$(if $(value BENCH),^$$,^TestGuest))
export GUEST_BENCH := $(value BENCH)

.PHONY: test-guest test-guest-full guest-image guest-runner

test-guest-full: guest_tags := guest,full
test-guest-full: guest_select := --files-with-matches '^//go:build'
test-guest-full: guest_flags := -full
test-guest-full: GUEST_TIMEOUT = 60m

## test-guest: run guest tests [PKG=./devwatch] [RUN=regexp] [BENCH=regexp] [KERNEL=6.1|6.12]
## test-guest-full: the same, with the slow suites
test-guest test-guest-full: guest-runner
	@printf '%s\n' $(guest_packages) | CGO_ENABLED=0 GOARCH=amd64 xargs -P $(GUEST_JOBS) -I {} bash -o pipefail -c '\
		go test -C "$$1" -tags $(guest_tags) -v -count=1 -vet=off -timeout=0 -run "$$GUEST_RUN" -bench "$$GUEST_BENCH" \
			-exec "\"$(guest_runner)\" -source \"$(CURDIR)\" -kernel $(KERNEL) -timeout $(GUEST_TIMEOUT) $(guest_flags) \
				$(if $(value BENCH),-benchmarks) $(if $(OUT),-out \"$(abspath $(OUT))\")" $(ARGS) 2>&1 \
			$(if $(word 2,$(guest_packages)),| sed -u "s|^|$$1: |")' bash {}

## guest-image: build the guest's image ahead of the first test
guest-image: guest-runner
	@"$(guest_runner)" -kernel $(KERNEL)

guest-runner:
	@go build -o "$(guest_runner)" ./internal/testutil/guest/runner
