"""Turns OpenTelemetry spans into execution graphs.

The names below are the public API; every submodule is internal.
"""

from otel_bridge.sdk.exporter import ExecutionGraphExporter
from otel_bridge.sdk.processor import ExecutionGraphLogProcessor, ExecutionGraphProcessor

__all__ = ["ExecutionGraphExporter", "ExecutionGraphLogProcessor", "ExecutionGraphProcessor"]
