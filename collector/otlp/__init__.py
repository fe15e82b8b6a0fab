"""OTLP bytes to spans and log records, with no sockets."""
