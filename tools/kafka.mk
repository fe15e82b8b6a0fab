# Apache Kafka and its client for the cluster tests.

test-cluster: .tools/kafka/installed .venv/kafka-installed

.venv/kafka-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[kafka]'
	touch $@

.tools/kafka/installed: tools/kafka/pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies "-DoutputDirectory=$(CURDIR)/$(@D)/lib"
	touch $@
