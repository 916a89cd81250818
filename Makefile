# docs/development.md describes these targets and variables.
PACKAGES ?= ./...
TESTFLAGS ?=
RACE ?=
BENCHFLAGS ?=
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null)

GOLANGCI_LINT ?= .tools/lint/bin/golangci-lint
WASM := GOOS=wasip1 GOARCH=wasm
GUESTS := $(patsubst guests/examples/%/main.go,guests/%.wasm,$(wildcard guests/examples/*/main.go))
CRATES := guests/sdk/rust $(patsubst %/Cargo.toml,%,$(wildcard guests/examples/*/Cargo.toml))
ASC := guests/examples/priority/node_modules/.bin/asc

GO_TEST = go test $(if $(filter-out 0,$(RACE)),-race) -count=1
# The packages whose tests start no broker: they do not depend on test/brokers.
SHORT_PACKAGES = $(shell go list -e -test -f '{{.ImportPath}} {{.Deps}}' ./... | \
	awk '!/wasmrouter\/test\/brokers/ && sub(/\.test$$/, "", $$1) { print $$1 }')
# The packages that have tests behind the build tag sdk.
SDK_PACKAGES = $(shell go list -e -tags sdk -f '{{.ImportPath}} {{.TestGoFiles}} {{.XTestGoFiles}}' ./... | \
	grep -vFx "$$(go list -e -f '{{.ImportPath}} {{.TestGoFiles}} {{.XTestGoFiles}}' ./...)" | cut -d' ' -f1)

# Go knows better than make what is stale, so its outputs are phony too.
.PHONY: build bin/router $(GUESTS) demo demo-up test test-short test-sdk chaos bench lint vet golangci-lint imports deadcode rabbitmq clean
.PHONY: dist schema toolchains rust assemblyscript chromium test-rust

build: bin/router $(GUESTS)

bin/router:
	CGO_ENABLED=0 go build -trimpath -o $@ ./cmd/router

$(GUESTS): guests/%.wasm:
	$(WASM) go build -buildmode=c-shared -o $@ ./guests/examples/$*

dist:
	@deploy/dist.sh "$(DIST)" "$(VERSION)" "$(COMMIT)" $(PLATFORMS)

schema:
	go run ./cmd/router schema >deploy/routes.schema.json.new
	mv deploy/routes.schema.json.new deploy/routes.schema.json

demo: rabbitmq build
	@go run ./test/demo

# Built, not `go run`, which reports Ctrl-C as a failure.
demo-up: rabbitmq build
	@go build -o bin/demo ./test/demo
	@bin/demo -stay

test-short:
	$(GO_TEST) -short $(TESTFLAGS) $(SHORT_PACKAGES)

# One package at a time, because each already runs six tests with their own brokers and routers.
test: rabbitmq
	go run ./test/brokers/share $(GO_TEST) -p 1 -parallel 6 -timeout 20m $(TESTFLAGS) $(PACKAGES)

# The tests that need more than Go: Rust, AssemblyScript, Chromium, promtool, git, and Python with pika.
test-sdk: rabbitmq toolchains test-rust
	$(GO_TEST) -p 1 -tags sdk -timeout 20m $(TESTFLAGS) $(SDK_PACKAGES)

# A lock file made from Debian's crates does not work with crates.io, so none is left behind.
test-rust: rust
	PATH="$$(test/toolchains/rust.sh):$$PATH" CARGO_HOME="$$(test/toolchains/crates.sh)" CARGO_TARGET_DIR="$(CURDIR)/.tools/cargo" \
		sh -ec 'for crate in $(CRATES); do (cd $$crate; rm -f Cargo.lock; trap "rm -f Cargo.lock" EXIT; \
		cargo fmt --check; cargo clippy --quiet --target wasm32-unknown-unknown -- -D warnings; cargo test --quiet); done'

# One package at a time, so that the figures are not those of a crowded machine.
chaos: rabbitmq
	go run ./test/brokers/share go test -tags chaos -count=1 -p 1 -timeout 30m ./test/faults/...
	go run ./test/brokers/share go test -tags chaos -count=1 -timeout 30m -v -run TestKillsLeaveEachPartOnce ./test/changes
	go run ./test/brokers/share go test -tags chaos -count=1 -timeout 30m -v -run TestNoCallerGetsAnothersAnswer ./test/requests
	go test -tags chaos -count=1 -timeout 30m -v ./test/sweep
	RABBITMQ_VERSION=3.13 $(MAKE) test RACE=1 PACKAGES=./adapters/rabbit/...
	RABBITMQ_VERSION=3.13 $(MAKE) test RACE=1 PACKAGES=./test/requests TESTFLAGS="-run 'Rabbit|DirectReplyTo'"
	RABBITMQ_VERSION=3.13 $(MAKE) test RACE=1 PACKAGES=./test/policies TESTFLAGS="-run 'AutoDelete|Expiring|ExpiryPolicy'"
	go run ./test/brokers/share go test -tags chaos -count=1 -timeout 30m ./test/order
	RABBITMQ_VERSION=3.13 go run ./test/brokers/share go test -tags chaos -count=1 -timeout 30m -run Rabbit ./test/order
	go test -tags chaos -count=1 -timeout 60m -v -bench . -benchtime 1x ./test/chaos

bench: rabbitmq build
	@go run ./test/bench $(BENCHFLAGS)

lint: vet golangci-lint imports deadcode

vet:
	go vet -tags chaos,sdk ./...
	$(WASM) go vet ./guests/...

golangci-lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run ./...
	$(WASM) $(GOLANGCI_LINT) run ./guests/...

imports:
	go test ./test/imports

deadcode:
	@test/deadcode.sh

rabbitmq:
	@test/rabbitmq.sh --install >/dev/null

toolchains: rust assemblyscript chromium

chromium:
	@test/toolchains/chromium.sh --install >/dev/null

rust:
	@test/toolchains/rust.sh --install >/dev/null
	@test/toolchains/crates.sh --install >/dev/null

assemblyscript: $(ASC)

$(ASC): guests/examples/priority/package-lock.json
	@command -v npm >/dev/null || { echo 'make test-sdk builds an AssemblyScript guest: install Node.js 20 or later, with npm.' >&2; exit 1; }
	cd guests/examples/priority && npm ci --no-audit --no-fund --ignore-scripts
	@touch $@

.tools/lint/bin/golangci-lint:
	@command -v micromamba >/dev/null || { echo 'Put micromamba on PATH, or install golangci-lint 2 and set GOLANGCI_LINT to its full path.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/lint" --override-channels -c conda-forge 'golangci-lint=2.12'

clean:
	rm -rf bin dist $(GUESTS)
