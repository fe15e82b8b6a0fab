"""Real OTLP senders in front of the collector. `make test-interop` installs them."""
