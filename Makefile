# `make help` lists the targets. ENVOY_VERSION picks the Envoy release, and ENVOY names your own binary.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
# Most tests wait on other processes, so more of them run at once than there are cores.
TEST_THREADS ?= 8
TEST_ARGS = -- --test-threads=$(TEST_THREADS) $(ONLY)
PROMTOOL = PATH="$$PATH:.tools" promtool
SHIPPING_TESTS = cargo test --workspace --test shipping -- --ignored
BROWSER_TESTS = cd tests/console && BIN_DIR=$(abspath $(TARGET_DIR))/debug ../../.tools/browser/bin/python -m unittest --verbose
SHELL_SCRIPTS = $(shell git grep --untracked -IlE '^.!/usr/bin/env bash' -- ':!*.md')
PYTHON_FILES = $(shell git ls-files --cached --others --exclude-standard '*.py')
CHAOS = LEDGER_BIN=dist/idempotency-ledger PROXY_BIN=dist/idempotency-proxy $(TARGET_DIR)/debug/chaos
STORES ?= postgres redis redis-cluster
# Any two of routed, inline and proxy.
HOSTS ?= routed,inline
RELEASES = 0.1.0 0.2.0 0.3.0
LINTERS = .tools/lint/bin
PEER = --manifest-path tests/bench/peers/idempotent/Cargo.toml --target-dir $(TARGET_DIR) --ignore-rust-version

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE = idempotency-$(VERSION)-$(shell rustc --print host-tuple)$(if $(filter dev,$(PROFILE)),-dev)
LEDGER_IMAGE ?= idempotency-ledger:$(VERSION)
PROXY_IMAGE ?= idempotency-proxy:$(VERSION)

# PROFILE=dev packages the unoptimised programs that `make test` has built already.
PROFILE ?= release
ifeq ($(PROFILE),dev)
BUILD = --workspace --all-targets
BUILT = $(TARGET_DIR)/debug
else
BUILD = --profile $(PROFILE) -p ledger-service -p idempotency-proxy -p config-tool -p demo-orders
BUILT = $(TARGET_DIR)/$(PROFILE)
endif

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: $(shell sed -n 's/^\([a-z0-9-]*\):.*/\1/p' $(MAKEFILE_LIST))

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: filter ## Build the filter, the ledger, the proxy, the config tool and the demo backend into dist/
	cargo build $(BUILD)
	install $(addprefix $(BUILT)/,idempotency-ledger idempotency-proxy idempotency-config demo-orders) dist/

filter: ## Build only dist/idempotency_filter.wasm
	@scripts/install-tools build
	cargo build -p idempotency-filter --target wasm32-wasip1 --profile wasm
	@mkdir -p dist
	install -m 644 $(TARGET_DIR)/wasm32-wasip1/wasm/idempotency_filter.wasm dist/

run: filter ## Start Envoy, the proxy, a ledger and a demo backend on loopback, until Ctrl-C
	@scripts/install-tools run
	cargo build -p ledger-service -p idempotency-proxy -p demo-orders
	@BIN_DIR=$(TARGET_DIR)/debug scripts/run

dist: build image-filter ## Pack all of that, the configs and the docs into an archive in dist/
	scripts/archive $(ARCHIVE)

image-filter: filter ## Write the image that Istio pulls to dist/filter-image, as an OCI layout
	rm -rf dist/filter-image
	python3 scripts/filter_image.py dist/idempotency_filter.wasm dist/filter-image $(VERSION)

image-ledger: ## Build the ledger's image with Docker, and tag it LEDGER_IMAGE
	docker build --build-arg RUST_IMAGE --build-arg BASE_IMAGE --tag $(LEDGER_IMAGE) .

image-proxy: ## Build the image of idempotency-proxy with Docker, and tag it PROXY_IMAGE
	docker build --build-arg RUST_IMAGE --build-arg BASE_IMAGE --target proxy --tag $(PROXY_IMAGE) .

test: filter ## Run the unit, contract and end-to-end tests (ONLY=text picks some by name)
	@scripts/install-tools test helm browser
	cargo build --workspace --all-targets
	cargo test --workspace --no-fail-fast $(TEST_ARGS)

test-envoy: filter ## Run only the end-to-end tests, as in `make test-envoy ENVOY_VERSION=1.36.4`
	@scripts/install-tools test helm browser
	cargo build --workspace --all-targets
	cargo test --workspace --test envoy $(TEST_ARGS)

test-console: browser-tools ## Run only the console's tests, in Chromium (ONLY=text picks some by name)
	$(BROWSER_TESTS) $(addprefix -k ,$(ONLY))

test-console-large: browser-tools ## Time each of the console's views on a store of a million records
	$(BROWSER_TESTS) large_store

browser-tools: filter
	@scripts/install-tools browser
	cargo build --workspace --all-targets

chaos: differential faults ## Run the next two

differential: chaos-tools ## Send the same traffic through a file before and after `adopt`, and compare
	$(CHAOS) differential $(DIFFERENTIAL)

faults: chaos-tools ## Crash, pause and cut off every part under load, on each of STORES, and audit it (HOSTS=proxy,proxy)
	for store in $(STORES); do $(CHAOS) faults --store $$store --hosts $(HOSTS) $(ARGS) || exit; done

failover: chaos-tools ## Promote standbys under load, and audit it (ARGS=--help lists the stores)
	@scripts/install-tools failover
	$(CHAOS) failover $(ARGS)

soak: chaos-tools ## Check that Envoy's memory stays flat over a million requests
	$(CHAOS) soak $(ARGS)

chaos-tools: build
	@scripts/install-tools test
	cargo build --workspace --bins

e2e: filter ## Test two Envoys, the proxy, two ledgers and PostgreSQL under Docker Compose
	scripts/with-compose $(SHIPPING_TESTS) --test-threads=1 compose::$(ONLY)

test-dist: dist ## Test the archive, the filter's image, `cargo install` and the charts' packages
	@scripts/install-tools dist helm
	PATH="$(CURDIR)/.tools/dist/bin:$$PATH" ARCHIVE=$(ARCHIVE) LEDGER_BIN="$(CURDIR)/dist/idempotency-ledger" \
	  $(SHIPPING_TESTS) --skip compose:: --skip cluster:: $(ONLY)

bench: filter ## Measure against no filter and two middlewares (Linux; BENCH=--help lists options)
	@scripts/install-tools bench
	cargo build --release -p ledger-service -p idempotency-proxy -p config-tool -p bench
	cargo build --release $(PEER)
	@LEDGER_BIN=$(TARGET_DIR)/release/idempotency-ledger PROXY_BIN=$(TARGET_DIR)/release/idempotency-proxy \
	  $(TARGET_DIR)/release/bench $(BENCH)

bench-stores: ## Measure searches and indexes in stores of millions of records (ARGS=--help lists options)
	@scripts/install-tools test
	cargo build --release -p ledger-service -p bench
	@LEDGER_BIN=$(TARGET_DIR)/release/idempotency-ledger $(TARGET_DIR)/release/large-stores $(ARGS)

chart: ## Write the filter's JSON Schema into its chart again
	@scripts/install-tools helm
	cargo build --workspace --bins
	.tools/helm/bin/python scripts/chart.py $(TARGET_DIR)/debug/idempotency-config

check-istio: ## Install both charts in a real API server, with Istio's CRDs from the file ISTIO_CRDS
	$(if $(wildcard $(ISTIO_CRDS)),,$(error set ISTIO_CRDS to a file of Istio's CRDs: kubernetes/customresourcedefinitions.gen.yaml in the repository istio/api))
	@scripts/install-tools helm kubernetes
	cargo build --workspace --all-targets
	ISTIO_CRDS="$(abspath $(ISTIO_CRDS))" $(SHIPPING_TESTS) cluster::$(ONLY)

audit: ## Check the dependencies against the RustSec advisories, which it downloads
	@scripts/install-tools lint
	$(LINTERS)/cargo-deny --workspace --locked check advisories

simulate: ## Check the promise over a million simulated requests (SEED=n replays one run)
	cargo build --workspace --bin simulate
	$(TARGET_DIR)/debug/simulate $(if $(SEED),--seed $(SEED),--requests 1000000)

simulate-bugs: ## Plant known bugs in a copy of the source, and see the simulator catch each
	scripts/plant_bugs.py

fuzz: ## Fuzz each parser for FUZZ_SECONDS (60), or only the targets in ONLY
	@scripts/install-tools fuzz
	tests/fuzz/run $(ONLY)

test-valkey: ## Run the Redis store's tests on Valkey
	@scripts/install-tools valkey
	REDIS_SERVER=valkey-server cargo test --workspace --test stores -- --test-threads=$(TEST_THREADS) redis::
	REDIS_SERVER=valkey-server cargo test --workspace --test service -- --test-threads=$(TEST_THREADS) data_loss::

test-upgrade: filter releases ## Test that records and retries survive an upgrade from each earlier release
	@scripts/install-tools test
	cargo build --workspace --all-targets
	for release in $(RELEASES); do \
	  RELEASED_LEDGER_BIN=$$(scripts/released $$release ledger) cargo test --workspace --test service -- --ignored upgrade:: || exit; \
	done
	cargo test --workspace --test envoy -- --ignored upgrade:: lookup::mixed::

releases:
	@scripts/install-tools build
	for release in $(RELEASES); do for part in config filter ledger; do scripts/released $$release $$part || exit; done; done

test-mssql: ## Run the contract suite on the SQL Server at IDEMPOTENCY_TEST_MSSQL_URL
	$(if $(value IDEMPOTENCY_TEST_MSSQL_URL),,$(error set IDEMPOTENCY_TEST_MSSQL_URL to mssql://USER:PASSWORD@HOST/DATABASE))
	cargo test -p ledger-service --test stores -- --ignored --exact mssql::replicas_start_together
	cargo test -p ledger-service --test stores -- --include-ignored --test-threads=4 mssql::

lint: ## Check all code, the workflows, the alerts and the licences of dependencies
	@scripts/install-tools build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --features idempotency-fuzz/driver -- -D warnings
	cargo clippy -p idempotency-filter --target wasm32-wasip1 -- -D warnings
	cargo clippy -p ledger-service --no-default-features -- -D warnings
	rustfmt --check --edition 2024 tests/bench/peers/idempotent/src/main.rs
	cargo clippy $(PEER) -- -D warnings
	$(LINTERS)/shellcheck $(SHELL_SCRIPTS)
	unformatted=$$(.tools/go/bin/gofmt -l tests/clients) && test -z "$$unformatted"
	$(LINTERS)/ruff format --check
	$(LINTERS)/ruff check
	$(LINTERS)/mypy --strict --ignore-missing-imports --cache-dir $(TARGET_DIR)/mypy $(PYTHON_FILES)
	.tools/biome/bin/biome check --error-on-warnings --indent-style=space --line-width=100 ledger-service/console/*.js
	$(LINTERS)/actionlint -shellcheck $(LINTERS)/shellcheck
	$(LINTERS)/cargo-deny --workspace --locked check bans licenses sources
	$(PROMTOOL) check rules --lint-fatal monitoring/alerts.yml
	$(PROMTOOL) test rules monitoring/alerts.test.yml

clean: ## Remove what was built, and the demo's records
	cargo clean
	rm -rf dist .run
