PYTHON ?= python3
FUZZ_SECONDS ?= 180
BIN := .venv/bin

.PHONY: run test benchmark test-install test-browser fault-run fault-run-short fuzz lint

run: .venv/installed
	$(BIN)/otel-bridge collect $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

# Installs the package from a wheel and from git, outside the checkout, and runs the main job.
test-install: .venv/installed
	TEST_INSTALL=1 $(BIN)/pytest tests/test_main_job.py

# Drives the viewer in the chromium on PATH. Here a missing tool is a failure, not a skip.
test-browser: .venv/installed
	$(BIN)/pip install --quiet --editable '.[browser]'
	REQUIRE_TOOLS=1 $(BIN)/pytest tests/browser $(ARGS)

fault-run: .venv/installed
	$(BIN)/python -m faults $(ARGS)

fault-run-short: .venv/installed
	$(BIN)/python -m faults --short $(ARGS)

fuzz: .venv/installed
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	for target in protobuf json repair native; do \
		$(BIN)/python -m fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; \
	done

lint: .venv/installed
	$(BIN)/pip install --quiet --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml $(wildcard otel_bridge/native/*.pyx otel_bridge/native/*.pxi)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

include tools/interop.mk
include tools/cluster.mk
include tools/kafka.mk

benchmark: .venv/installed .tools/otelcol
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)
