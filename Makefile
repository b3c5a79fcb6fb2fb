# The targets set no build flags of their own, since each mix of them compiles Kubernetes again.

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)

# The tests run the binary, which "go test" cannot see, so their results are never cached. "make lint" does the vetting.
GO_TEST := go test -count=1 -vet=off -timeout=1h

OPERON := $(or $(OPERON_BINARY),go tool operon)

# Most tests spend their time waiting for a server.
PARALLEL := 4

# The packages that do not link the server and whose own process runs more than one goroutine of ours.
# The tests of operator/declarative drive the binary.
RACE_PACKAGES = ./effect/... ./instance/... ./etcd/... $(filter-out %/declarative,$(shell go list ./operator/...))

LONG_BENCHMARKS := Converge|UnrelatedSecrets|NewNamespaces|Fleet|Recorder

EXAMPLES := $(dir $(wildcard examples/*/operon.yaml))
OPERATORS := $(dir $(wildcard operators/*/operon.yaml))

# "make test" explores with seed 1. These are the other seeds, and the faults to try with each.
SEEDS := 2-3
FAULTS := 5

# The seed of "make test-faults" and "make e2e-disk", and how often the latter kills "up".
SEED := 1
KILLS := 8

PACKAGES := all

# Each further one, such as darwin/arm64, compiles Kubernetes again.
PLATFORMS = $(shell go env GOOS)/$(shell go env GOARCH)
DIST := dist

FUZZTIME := 30s

# What the benchmarks multiply their jobs by.
SCALE := 1

# The classes of fault that "make test-crashes" tries, with commas, and how many in each scenario. 0 is all.
CLASSES := crash
SAMPLE := 0

.PHONY: build dist fuzz promises e2e-release test test-seeds test-crashes test-corpus sweep sweep-check sweep-chains sweep-charts test-faults e2e e2e-tools e2e-mysql e2e-etcd e2e-hosts e2e-console e2e-disk e2e-cluster screenshot test-race compile-race bench bench-parts lint generate check-generated link

build: ## Write bin/operon.
	go build -o bin/operon ./cmd/operon

dist: ## Write a release's archives and their checksums in dist/, for each of PLATFORMS.
	cmd/operon/dist $(DIST) $(PLATFORMS)

# ./test takes longest, so it starts first.
test: link ## Run the tests that need only Go.
	$(GO_TEST) -parallel $(PARALLEL) -skip '^TestCorpus' ./test $$(go list ./... | grep -v /test/e2e)

test-seeds: link ## Explore the examples' faults with more seeds.
	OPERON_SEED=$(SEEDS) OPERON_FAULTS=$(FAULTS) $(GO_TEST) -timeout=0 -run SurvivesFaults ./examples/...

fuzz: ## Fuzz each parser for FUZZTIME. "make test" runs only their seeds.
	test/fuzz $(FUZZTIME)

promises: link ## Add what is newly exported to the lists that later releases are held to.
	$(GO_TEST) ./test/promises -record

test-crashes: link ## Kill the manager before and after each of its writes, with a run for each.
	$(GO_TEST) -timeout=0 -v ./test/crash -faults '$(CLASSES)' -sample $(SAMPLE)

test-faults: link ## Strike real etcd with 200 faults while clients use it, and check their history. It needs root.
	test/e2e/hosts/tools bin/hosts
	OPERON_E2E_TOOLS=$(CURDIR)/bin/hosts $(GO_TEST) -timeout=0 -v ./test/e2e/faults -faults 200 -seed $(SEED)

test-corpus: link ## Run the tests of others' bundles and catalogs, in the folder that OPERON_CORPUS names.
	@test -d "$$OPERON_CORPUS" || { echo "Set OPERON_CORPUS: see CONTRIBUTING.md." >&2; exit 1; }
	$(GO_TEST) -run '^TestCorpus' ./test/... ./internal/manifest

sweep: link ## Install the head of every package in the corpus, or of those in PACKAGES.
	@test -d "$$OPERON_CORPUS" || { echo "Set OPERON_CORPUS: see CONTRIBUTING.md." >&2; exit 1; }
	$(GO_TEST) -timeout=0 -v ./test/sweep -run TestCorpusSweep -packages '$(PACKAGES)'

sweep-check: link ## Compare each release in the corpus with the one before, and confirm samples of the findings.
	@test -d "$$OPERON_CORPUS" || { echo "Set OPERON_CORPUS: see CONTRIBUTING.md." >&2; exit 1; }
	$(GO_TEST) -timeout=0 -v ./test/sweep -run TestCorpusCheck -packages '$(PACKAGES)'

sweep-chains: link ## Upgrade twenty packages of the corpus, or those in PACKAGES, from their first release to their head.
	@test -d "$$OPERON_CORPUS" || { echo "Set OPERON_CORPUS: see CONTRIBUTING.md." >&2; exit 1; }
	$(GO_TEST) -timeout=0 -v ./test/sweep -run TestCorpusChains -packages '$(PACKAGES)'

sweep-charts: link ## Make an operator of each chart in the folder that OPERON_CHARTS names, and compare it with helm.
	@test -d "$$OPERON_CHARTS" || { echo "Set OPERON_CHARTS: see docs/no-code.md." >&2; exit 1; }
	OPERON_CHARTS=$$(cd "$$OPERON_CHARTS" && pwd) $(GO_TEST) -timeout=0 -v ./test/charts -run TestPublicCharts

e2e: e2e-mysql e2e-etcd e2e-hosts e2e-console e2e-disk e2e-release e2e-cluster ## Run the tests that need more than Go. They install what is missing.

# Installs ahead what the targets below would, so that CI can run them side by side.
e2e-tools:
	test/e2e/tools bin/e2e
	test/e2e/backups/tools bin/e2e weed
	test/e2e/hosts/tools bin/hosts
	test/e2e/console/tools
	test/e2e/cluster/real-cluster install

e2e-mysql: link ## Test the MySQL operator against MariaDB and MySQL.
	test/e2e/tools bin/e2e
	OPERON_E2E_TOOLS=$(CURDIR)/bin/e2e $(GO_TEST) -parallel 8 ./test/e2e

e2e-etcd: ## Test etcd's backups against a real S3 server and etcd's own tools, and go from 3.6 to 3.7 and back.
	$(GO_TEST) ./test/e2e/backups ./test/e2e/versions

e2e-hosts: link ## Test etcd over SSH, and under each kind of fault, on hosts made of namespaces. It needs root.
	test/e2e/hosts/tools bin/hosts
	OPERON_E2E_TOOLS=$(CURDIR)/bin/hosts $(GO_TEST) -parallel $(PARALLEL) ./test/e2e/hosts ./test/e2e/faults

e2e-console: link ## Test the web console in Chromium. With SHOTS=folder, keep a picture of each page there.
	test/e2e/console/tools
	$(GO_TEST) ./test/e2e/console -screenshots '$(abspath $(SHOTS))'

screenshot: link ## Make the README's picture again.
	test/e2e/console/tools
	$(GO_TEST) ./test/e2e/console -run TestEtcd -readme-picture $(CURDIR)/docs/console.png

e2e-disk: link ## Kill "up" KILLS times, and test on full disks. It needs root, or user namespaces.
	unshare --map-root-user --mount $(GO_TEST) ./test/e2e/disk -kills $(KILLS) -seed $(SEED)

e2e-release: ## Install from an archive and by "go install", and use each as a new user would.
	$(GO_TEST) ./test/e2e/release

e2e-cluster: export CGO_ENABLED = 0
e2e-cluster: link ## Test on a real cluster: one of its own, which needs root, or that of OPERON_E2E_KUBECONFIG.
	test/e2e/cluster/run $(GO_TEST) ./test/e2e/cluster

test-race: link ## Run the race detector. It needs a C compiler.
	CGO_ENABLED=1 OPERON_BINARY=$${OPERON_BINARY:-$$(go tool -n operon)} $(GO_TEST) -race -short $(RACE_PACKAGES)

# Compiles what test-race needs, so that CI can do so while other tests wait.
compile-race:
	CGO_ENABLED=1 go list -race -test -deps -export $(RACE_PACKAGES) >/dev/null

bench: link ## Print Operon's figures beside their targets, and beside those of opm and OLM if they are named.
	@test -d "$$OPERON_CORPUS" || { echo "Set OPERON_CORPUS: see CONTRIBUTING.md." >&2; exit 1; }
	@OPERON_BINARY=$${OPERON_BINARY:-$$(go tool -n operon)} bench/run $(SCALE)

bench-parts: link ## Measure the other figures in docs/performance.md.
	$(GO_TEST) -timeout=0 -run '^$$' -bench . -skip '$(LONG_BENCHMARKS)' -benchtime 5x ./bench -scale $(SCALE)
	$(GO_TEST) -timeout=0 -run '^$$' -bench '$(LONG_BENCHMARKS)' -benchtime 1x ./bench -scale $(SCALE)

lint: $(GOLANGCI_LINT) ## Check formatting, go.mod, go vet and golangci-lint.
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "Run gofmt on: $$unformatted" >&2; exit 1; }
	go mod tidy -diff
	go vet ./...
	$(GOLANGCI_LINT) run

generate: ## Write the generated files of the examples and the built-in operators, and the latter's bundles.
	for project in $(EXAMPLES); do (cd $$project && $(OPERON) generate) || exit; done
	for project in $(OPERATORS); do (cd $$project && $(OPERON) package -o bundle) || exit; done

check-generated: generate ## Fail if generated files were not committed.
	@changed=$$(git status --porcelain examples operators); test -z "$$changed" || { echo "$$changed" >&2; exit 1; }

# Links the binary into the go command's cache once, before several packages' tests ask for it at the same time.
link:
	$(OPERON) version

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@
