.PHONY: test-e2e

## test-e2e: run both example drivers under a real kubelet in the guest (test-guest-full includes it)
test-e2e:
	@$(MAKE) --no-print-directory test-guest-full PKG=./examples/e2e
