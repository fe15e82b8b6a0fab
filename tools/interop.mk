# Real OTLP senders for the tests, installed into .tools/.

.tools/otelcol: $(wildcard tools/otelcol/*)
	CGO_ENABLED=0 go build -C tools/otelcol -buildvcs=false -o ../../$@ .
	touch $@
