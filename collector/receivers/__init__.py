"""The OTLP receivers, over gRPC and HTTP."""
