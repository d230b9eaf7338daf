PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS_ROOT ?= driver
TABLES := deploy/chart/templates/_tables.tpl
# .ci/install puts Kubernetes and Helm in .tools. After su, root's PATH can lack sbin.
export PATH := $(CURDIR)/.tools/kubernetes/bin:$(PATH):/usr/sbin:/sbin

.PHONY: help demo try dist test test-cluster test-vm test-package sanity soak bench lint proto check-proto tables check-tables

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(VENV)/.run ## Fill a volume of each medium through the real driver
	@$(BIN)/bulkhead demo

# It runs as root, so it writes only below .tools, and leaves the rest of the checkout to its owner.
try: export XDG_CACHE_HOME ?= $(CURDIR)/.tools/cache
try: export CONDA_PKGS_DIRS ?= $(CURDIR)/.tools/conda
try: ## Stop two runaways on a throwaway cluster; needs root
	@tests/cluster/harness/lab.sh check-all
	@$(MAKE) --silent --no-print-directory VENV=.tools/venv .tools/venv/.try
	@PATH="$$PWD/.tools/venv/bin:$$PATH" PYTHONPATH="$$PWD/driver" PYTHONDONTWRITEBYTECODE=1 exec python -m trial

dist: | $(BIN)/pip ## Build the wheel, the chart and the image in dist/; IMAGE names the image's repository
	PYTHON=$(BIN)/python deploy/release build $(IMAGE)

test: $(VENV)/.test ## Unit tests, and node tests on real mounts
	$(BIN)/pytest -n 2 tests/unit tests/node

test-cluster: $(VENV)/.test ## Real pods under a real kubelet; ARGS go to pytest
	$(BIN)/pytest tests/cluster $(ARGS)

test-vm: $(VENV)/.test ## Other kernels, two nodes and power cuts, on emulated nodes; ARGS go to pytest
	$(BIN)/pytest -v -n 2 --dist loadgroup --timeout 2400 tests/vm $(ARGS)

test-package: $(VENV)/.test ## The wheel, pip install from git, arm64 and the workflow
	$(BIN)/pytest -n 2 tests/package

sanity: $(VENV)/.test ## csi-sanity on Memory, ext4 and XFS
	@command -v csi-sanity >/dev/null || { echo "csi-sanity is not on PATH: get it from kubernetes-csi/csi-test 5.5" >&2; exit 1; }
	CI=true $(BIN)/pytest -s tests/node/test_sanity.py

soak: $(VENV)/.test ## 10,000 cycles with random kills, and long runs of the models
	CI=true BULKHEAD_TEST_SOAK=1 $(BIN)/pytest -s --timeout 3600 tests/node/test_soak.py tests/node/test_model.py \
		tests/node/test_crash_model.py tests/node/test_full_disk.py tests/node/test_full_disk_differential.py \
		tests/node/test_adoption_crashes.py tests/node/test_layer_crashes.py

bench: $(VENV)/.test $(VENV)/.bench ## Measure the driver beside its peers
	$(BIN)/python -m bench $(ARGS)

lint: $(VENV)/.lint check-proto check-tables ## Style, types, layers and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Given the package, its files, and the plugins for their services.
protoc = PATH="$(abspath $(BIN)):$$PATH" python -m grpc_tools.protoc -Ibulkhead/$1/generated=$(patsubst %/,%,$(dir $2)) $2 \
	$(foreach plugin,python mypy $3,--$(plugin)_out=$(STUBS_ROOT))

proto: $(VENV)/.lint ## Regenerate the gRPC stubs from proto/
	$(call protoc,rpc,proto/*.proto,grpc_python mypy_grpc)
	$(call protoc,runtime,proto/runtime/containerd.proto,grpc_python mypy_grpc)
	$(call protoc,runtime,proto/runtime/nri.proto)

check-proto: $(VENV)/.lint
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) -s proto STUBS_ROOT="$$fresh" && \
		$(foreach stubs,rpc/generated runtime/generated,\
			diff -r -x __init__.py -x __pycache__ "$$fresh/bulkhead/$(stubs)" driver/bulkhead/$(stubs) &&) true || \
		{ echo "The stubs are out of date: run make proto" >&2; exit 1; }

tables: $(VENV)/.lint ## Regenerate the figures that the chart shares with the driver
	$(BIN)/python deploy/chart_tables.py >$(TABLES)

check-tables: $(VENV)/.lint
	$(BIN)/python deploy/chart_tables.py | diff - $(TABLES) || \
		{ echo "The chart's tables are out of date: run make tables" >&2; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Bulkhead needs Python 3.11+: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

# From a copy, since pip builds in the directory that it is given.
$(VENV)/.try: pyproject.toml | $(BIN)/pip
	@echo "Installing Python packages in $(VENV)"
	rm -rf $(VENV)/source && mkdir $(VENV)/source && cp -r pyproject.toml README.md driver $(VENV)/source
	$(BIN)/pip install --quiet --disable-pip-version-check '$(VENV)/source[test]'
	@touch $@

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
