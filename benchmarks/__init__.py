"""Measures otel-bridge beside its peers. Run `make benchmark`."""
