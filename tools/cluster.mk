# The chart's tools, installed into .tools/.

MICROMAMBA ?= micromamba

.PHONY: test-cluster

# With REQUIRE_TOOLS, a test whose tool is missing fails instead of being skipped.
test-cluster: .venv/installed .tools/kubernetes/installed .tools/otelcol
	REQUIRE_TOOLS=1 $(BIN)/pytest tests/cluster $(ARGS)

.tools/kubernetes/installed:
	rm -rf $(@D)
	$(MICROMAMBA) create --yes --quiet --prefix "$(CURDIR)/$(@D)" --override-channels --channel conda-forge \
		kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16 docker-compose=5.5.1
	touch $@
