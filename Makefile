# Every target sets up what it needs in .venv, and rebuilds the native module if its source changed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES := $(shell find csrc -name '*.h' -o -name '*.cpp')
# ON makes compiler warnings errors, as CI does.
export WERROR ?= OFF
# The emulated targets run every essential test, and one in this many of the others.
EVERY ?= 24

.PHONY: build demo test test-s390x test-arm lint format parity ops ops-s390x ops-arm ops-table bench check-all clean

build: .venv/built

demo: build
	$(BIN)/zgrad train

test: .venv/extra-test
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest tests --ignore tests/parity

parity: .venv/extra-test .venv/extra-peers
	PATH="$$PATH:$(CURDIR)/build/llama.cpp/bin" $(BIN)/pytest -rs tests/parity

test-s390x: build
	tests/emulated/run.sh s390x $(EVERY)

test-arm: build
	tests/emulated/run.sh arm64 $(EVERY)

# These refresh docs/ops.md: from this host's backends, from the emulated ones, or from docs/ops.
ops: build
	$(BIN)/python tests/support_table.py --refresh

ops-s390x: build
	tests/emulated/run.sh s390x ops

ops-arm: build
	tests/emulated/run.sh arm64 ops

ops-table: build
	$(BIN)/python tests/support_table.py

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/extra-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)

bench: .venv/extra-test .venv/extra-peers
	$(BIN)/python benchmarks/gemm.py
	$(BIN)/python benchmarks/steps.py
	$(BIN)/python benchmarks/simulator.py
	$(BIN)/python benchmarks/accuracy.py

check-all: EVERY = 1
check-all: lint test parity test-s390x test-arm

clean:
	rm -rf .venv build

.venv/tools:
	$(PYTHON) -m venv .venv
	$(PIP) scikit-build-core pybind11 cmake ninja
	touch $@

INSTALL = PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation \
	--config-settings=build-dir=build/native \
	--config-settings=cmake.define.ZGRAD_WERROR=$(WERROR) --editable

.venv/built: .venv/tools pyproject.toml CMakeLists.txt $(NATIVE_SOURCES)
	@echo "Building zgrad; the first build takes a minute or two."
	$(INSTALL) .
	touch $@

.venv/extra-%: pyproject.toml | .venv/built
	$(INSTALL) ".[$*]"
	touch $@
