PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-install lint

run: .venv/installed
	$(BIN)/otel-bridge collect $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

# Installs the package from a wheel and from git, outside the checkout, and runs the main job.
test-install: .venv/installed
	TEST_INSTALL=1 $(BIN)/pytest tests/test_main_job.py

lint: .venv/installed
	$(BIN)/pip install --quiet --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

include tools/interop.mk
