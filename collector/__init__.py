"""The `otel-bridge` program. It imports `otel_bridge`, never the reverse."""
