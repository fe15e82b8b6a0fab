# Real OTLP senders for the tests, installed into .tools/.

.PHONY: test-interop

# With REQUIRE_TOOLS, a test whose tool is missing fails instead of being skipped.
test-interop: .venv/installed .tools/otelcol .tools/node/installed .tools/java/App.class
	REQUIRE_TOOLS=1 $(BIN)/pytest tests/interop $(ARGS)

.tools/otelcol: $(wildcard tools/otelcol/*)
	CGO_ENABLED=0 go build -C tools/otelcol -buildvcs=false -o ../../$@ .
	touch $@

.tools/node/installed: tests/interop/node/package.json
	rm -rf $(@D)
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --ignore-scripts --no-package-lock --no-audit --no-fund --no-update-notifier
	touch $@

.tools/java/App.class: tests/interop/java/App.java tests/interop/java/pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file tests/interop/java/pom.xml dependency:copy-dependencies \
		-Dmdep.stripVersion "-DoutputDirectory=$(CURDIR)/$(@D)/lib"
	mv $(@D)/lib/opentelemetry-javaagent.jar $(@D)
	javac -classpath '$(@D)/lib/*' -d $(@D) $<
