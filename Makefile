PYTHON ?= python3
FUZZ_SECONDS ?= 180
# Test processes. More than the cores of a small machine, because many tests mostly wait.
WORKERS ?= 4
BIN := .venv/bin
PACKAGE := pyproject.toml $(wildcard otel_bridge/native/*.pyx otel_bridge/native/*.pxi)

# With REQUIRE_TOOLS, a test whose tool is missing fails instead of being skipped.
PYTEST_WITH_TOOLS = REQUIRE_TOOLS=1 $(BIN)/pytest

.PHONY: run test test-install test-interop test-browser test-cluster test-sampling test-stores fault-run \
	test-newest-python test-cassandra fault-run-short fault-run-kafka fuzz lint benchmark \
	benchmark-stores install-checks

run: .venv/with-test
	$(BIN)/otel-bridge collect $(ARGS)

# The four folders left out need other tools, and have their own targets.
test: .venv/with-test
	$(BIN)/pytest -n $(WORKERS) --dist worksteal \
		--ignore tests/interop --ignore tests/browser --ignore tests/cluster --ignore tests/stores $(ARGS)

test-newest-python: .venv/with-test .tools/python/installed
	.tools/python/bin/python -m venv .venv/newest
	.venv/newest/bin/pip install --quiet --editable '.[test]'
	$(MAKE) test BIN=.venv/newest/bin

# Installs the package from a wheel and from git, outside the checkout, and runs the main job.
test-install: .venv/with-test
	TEST_INSTALL=1 $(BIN)/pytest tests/test_main_job.py tests/test_library_install.py

test-interop: .venv/with-test .tools/otelcol .tools/node/installed .tools/java/App.class .tools/prometheus/installed
	$(PYTEST_WITH_TOOLS) tests/interop $(ARGS)

# Drives the viewer in the chromium on PATH.
test-browser: .venv/with-browser
	$(PYTEST_WITH_TOOLS) tests/browser $(ARGS)

test-cluster: .venv/with-kafka .tools/otelcol .tools/kafka/installed .tools/kubernetes/installed
	$(PYTEST_WITH_TOOLS) tests/cluster $(ARGS)

# `make test` runs this on 3,000 traces.
test-sampling: .venv/with-test
	SAMPLED_TRACES=100000 $(BIN)/pytest tests/test_sampling.py -k follow_the_specification

test-stores: .venv/with-test .tools/zipkin/zipkin.jar .tools/jaeger/installed
	$(PYTEST_WITH_TOOLS) tests/stores $(ARGS)

# CI leaves it out, for its time.
test-cassandra: .venv/with-test .tools/zipkin/zipkin.jar .tools/cassandra/installed
	$(PYTEST_WITH_TOOLS) tests/stores/on_cassandra.py $(ARGS)

fault-run: .venv/with-test
	$(BIN)/python -m faults $(ARGS)

fault-run-short: .venv/with-test
	$(BIN)/python -m faults --short $(ARGS)

fault-run-kafka: .venv/with-kafka .tools/kafka/installed
	LOST_DISKS=10 $(PYTEST_WITH_TOOLS) -s tests/cluster/test_kafka_lost_disks.py -k in_turn $(ARGS)

fuzz: .venv/with-fuzz
	for target in protobuf json repair native redaction; do \
		$(BIN)/python -m fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; \
	done

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/with-benchmark .tools/otelcol
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-stores: .venv/with-test .tools/zipkin/zipkin.jar .tools/jaeger/installed
	$(BIN)/python -m benchmarks.stores $(ARGS)

# .venv/with-EXTRA says that the package is installed with that extra and with `test`.
.venv/with-%: $(PACKAGE)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test,$*]'
	touch .venv/with-test $@

# Run this before several checks at once, so that none of them installs while another runs.
install-checks:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test,lint,browser,kafka]'
	touch $(addprefix .venv/with-,test lint browser kafka)

include tools/peers.mk
