# Every target sets up what it needs in .venv, and rebuilds the native module if its source changed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES := $(shell find csrc -name '*.h' -o -name '*.cpp')
NATIVE_TESTS := $(shell find tests -name '*.h' -o -name '*.cpp')
# ON makes compiler warnings errors, as CI does.
export WERROR ?= OFF
# The emulated targets run every essential test, and one in this many of the others.
EVERY ?= 24

# The sanitizers run every essential test, and one in this many of the others; 1 adds the slower ISAs.
SANITIZE_EVERY ?= 4

.PHONY: build demo test test-s390x test-arm test-install test-long sanitize lint format parity docs
.PHONY: test-zdnn ops ops-s390x ops-arm ops-table bench check-all clean extra-hf extra-test extra-peers

build: .venv/built

# These add an extra to .venv. A plain `pip install` there would stop it following the source.
extra-hf: .venv/extra-hf
extra-test: .venv/extra-test
extra-peers: .venv/extra-peers

demo: build
	$(BIN)/zgrad train

test: .venv/extra-test
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest tests --ignore tests/parity

parity: .venv/extra-test .venv/extra-peers
	PATH="$$PATH:$(CURDIR)/build/llama.cpp/bin" $(BIN)/pytest -rs tests/parity

test-s390x: .venv/extra-test
	tests/emulated/run.sh s390x $(EVERY)

test-arm: .venv/extra-test
	tests/emulated/run.sh arm64 $(EVERY)

test-zdnn: build
	tests/emulated/zdnn/run.sh "$(ZDNN_SOURCE)" $(EVERY)

sanitize: .venv/extra-test
	tests/sanitized/run.sh $(SANITIZE_EVERY)

test-install: .venv/extra-lint
	tests/installed/run.sh

test-long: .venv/extra-test
	$(BIN)/pytest tests/training/test_kills.py --kills 50
	$(BIN)/mpiexec -n 2 $(BIN)/python tests/ranks/large.py
	$(BIN)/python benchmarks/memory.py flat

# These refresh docs/reference/kernels.md: from this host's backends, from the emulated ones, or
# from the stored runs.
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
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES) $(NATIVE_TESTS)

format: .venv/extra-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(NATIVE_SOURCES) $(NATIVE_TESTS)

docs: .venv/extra-docs
	$(BIN)/mkdocs build --strict

bench: .venv/extra-test .venv/extra-peers
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/memory.py lora attention estimate

check-all: EVERY = 1
check-all: SANITIZE_EVERY = 1
check-all: lint docs test parity sanitize test-install test-long test-s390x test-arm

clean:
	rm -rf .venv build

# Nothing is built in isolation, so the last two are here for seqeval, which has no wheel.
.venv/tools:
	$(PYTHON) -m venv .venv
	$(PIP) scikit-build-core pybind11 cmake ninja 'setuptools>=77' setuptools-scm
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
