from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_bridge.sdk.per_process import PerProcess


class ExecutionGraphExporter(SpanExporter):
    """Sends finished traces as execution graphs, under either stock span processor.

    `settings` are those of docs/configuration.md, with underscores. What is not given comes from
    `OTEL_BRIDGE_*` variables, then from the TOML file named by `config`.
    """

    def __init__(self, endpoint: str | None = None, api_key: str | None = None, **settings: Any) -> None:
        self._per_process = PerProcess({"endpoint": endpoint, "api_key": api_key or None, **settings})

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Waits for delivery as the OTLP exporter does. SUCCESS means that no span has been dropped."""
        pipeline = self._per_process.pipeline()
        if pipeline is None:
            return SpanExportResult.FAILURE
        try:
            return SpanExportResult.SUCCESS if pipeline.export(spans) else SpanExportResult.FAILURE
        except Exception:
            pipeline.log_exception()
            return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Whether every finished trace reached the server in time, with no loss since the last flush."""
        return self._per_process.flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        """Places all that waits, and delivers it."""
        self._per_process.shut_down(timeout_millis)
