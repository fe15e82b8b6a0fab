"""OTLP: decoding, and the gRPC and HTTP receivers."""
