"""Reads traces straight from Jaeger, Tempo and Zipkin."""
