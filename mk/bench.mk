# Benchmarks beside their peers. See docs/performance.md.

COUNT ?= 1
BENCHTIME ?= 300ms

report := go run ./internal/integration/bench/report
export HOST_BENCH := $(or $(value BENCH),.)

.PHONY: bench bench-guest bench-docs

## bench: run the benchmarks on this kernel, and print the tables [BENCH=regexp] [COUNT=1] [BENCHTIME=300ms]
bench: setup
	@mkdir -p bin
	for round in $$(seq $(COUNT)); do \
		$(call in_each_module,go test $(as_root) -p 1 -timeout 0 -run '^$$' -bench "$$HOST_BENCH" -benchtime $(BENCHTIME) ./...); \
	done | grep --line-buffered -v '^\(?\|ok\|PASS\)' | tee bin/bench.txt
	@$(report) <bin/bench.txt

## bench-guest: run those that need the guest
bench-guest: setup
	@mkdir -p bin
	for package in ./attach/cloud:9 ./attach/iscsi:9 ./attach/nvmeof:9 ./attach/rbd:9 ./attach/luks:9 ./lvm:9 ./examples/flexvolume-lvm:3; do \
		$(MAKE) test-guest-full PKG=$${package%:*} BENCH=^BenchmarkGuest ARGS=-benchtime=$${package#*:}x; \
	done | tee bin/bench-guest.txt
	@$(report) <bin/bench-guest.txt

## bench-docs: write the last results of both into the tables and the chart of docs/performance.md
bench-docs:
	cat bin/bench.txt bin/bench-guest.txt | $(report) -page docs/performance.md
