# The programs that the tests and benchmarks run beside ours. Each is built once into the user's cache
# folder, and linked into .tools/.

MICROMAMBA ?= micromamba
PEERS := .tools/otelcol .tools/node/installed .tools/java/App.class .tools/kafka/installed \
	.tools/kubernetes/installed .tools/zipkin/zipkin.jar .tools/jaeger/installed .tools/prometheus/installed \
	.tools/python/installed

# cached.sh goes by the content of the files, so make's times do not decide.
.PHONY: peers $(PEERS) .tools/cassandra/installed
peers: $(PEERS)

.tools/otelcol: $(sort $(wildcard tools/otelcol/*))
	@tools/cached.sh $@ 'CGO_ENABLED=0 go build -C tools/otelcol -buildvcs=false -o "$$OUT" .' $^

.tools/node/installed: tests/interop/node/package.json
	@tools/cached.sh $(@D) 'mkdir "$$OUT"; cp $< "$$OUT"; cd "$$OUT"; \
		npm install --ignore-scripts --no-package-lock --no-audit --no-fund --no-update-notifier; \
		touch installed' $^

.tools/java/App.class: tests/interop/java/App.java tests/interop/java/pom.xml
	@tools/cached.sh $(@D) 'mvn --batch-mode --quiet --file tests/interop/java/pom.xml \
			dependency:copy-dependencies -Dmdep.stripVersion "-DoutputDirectory=$$OUT/lib"; \
		mv "$$OUT/lib/opentelemetry-javaagent.jar" "$$OUT"; \
		javac -classpath "$$OUT/lib/*" -d "$$OUT" $<' $^

.tools/kafka/installed .tools/cassandra/installed: .tools/%/installed: tools/%/pom.xml
	@tools/cached.sh $(@D) 'mvn --batch-mode --quiet --file $< \
			dependency:copy-dependencies "-DoutputDirectory=$$OUT/lib"; \
		touch "$$OUT/installed"' $^

.tools/kubernetes/installed:
	@tools/cached.sh $(@D) '$(MICROMAMBA) create --yes --quiet --prefix "$$OUT" \
			--override-channels --channel conda-forge \
			kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16 docker-compose=5.5.1; \
		touch "$$OUT/installed"'

.tools/zipkin/zipkin.jar:
	@tools/cached.sh $(@D) 'mvn --batch-mode --quiet dependency:copy \
			-Dartifact=io.zipkin:zipkin-server:3.6.1:jar:exec "-DoutputDirectory=$$OUT"; \
		mv "$$OUT"/*.jar "$$OUT/zipkin.jar"'

.tools/jaeger/installed:
	@tools/cached.sh $(@D) '$(MICROMAMBA) create --yes --quiet --prefix "$$OUT" \
			--override-channels --channel conda-forge jaeger-all-in-one=1.31.0; \
		touch "$$OUT/installed"'

.tools/python/installed:
	@tools/cached.sh $(@D) '$(MICROMAMBA) create --yes --quiet --prefix "$$OUT" \
			--override-channels --channel conda-forge python=3.14; \
		touch "$$OUT/installed"'

# From Debian, since conda-forge's Prometheus has no promtool. It is unpacked, so that no service starts.
.tools/prometheus/installed:
	@tools/cached.sh $(@D) 'mkdir "$$OUT"; cd "$$OUT"; apt-get update -qq; \
		apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; \
		dpkg-deb --extract *.deb .; rm *.deb; touch installed'
