from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otel_bridge.sdk.exporter import ExecutionGraphExporter
from otel_bridge.sdk.per_process import PerProcess
from otel_bridge.sdk.pipeline import WAKE_AT_LENGTH

_SAMPLED = 0x01


class ExecutionGraphProcessor(SpanProcessor):
    """Like the exporter under a batch processor, but also shows the steps that are still running.

    Takes the same arguments as `ExecutionGraphExporter`.
    """

    def __init__(self, endpoint: str | None = None, api_key: str | None = None, **settings: Any) -> None:
        self._per_process = PerProcess({"endpoint": endpoint, "api_key": api_key or None, **settings})

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # Asking for the process id would cost more than the rest. After a fork made from C, spans
        # that start before the first one ends are therefore sent only when they end.
        pipeline = self._per_process.latest or self._per_process.pipeline()
        if pipeline and (pipeline.is_ticking or pipeline.start_ticking()):
            pipeline.started.append((span, pipeline.clock()))
            if len(pipeline.started) == WAKE_AT_LENGTH:
                pipeline.start_ticking()

    def on_end(self, span: ReadableSpan) -> None:
        context = span.context
        if context and context.trace_flags & _SAMPLED and (pipeline := self._per_process.pipeline()):
            pipeline.enqueue_span(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether every finished trace reached the server in time, with no loss since the last flush."""
        return self._per_process.flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        self._per_process.shut_down(timeout_millis)


class ExecutionGraphLogProcessor:
    """A log record processor that gives each record to its span's step, as it is emitted.

    It does not subclass the SDK's `LogRecordProcessor`, whose module differs between releases.
    """

    def __init__(self, spans_to: ExecutionGraphExporter | ExecutionGraphProcessor) -> None:
        self._per_process = spans_to._per_process

    def on_emit(self, log_record: Any) -> None:
        if log_record.log_record.span_id and (pipeline := self._per_process.pipeline()):
            pipeline.enqueue_log(log_record)

    def enabled(self, *_: Any, **__: Any) -> bool:
        return True

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Records leave with their spans, so there is nothing to flush."""
        return True

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        """The exporter or span processor owns the pipeline, and shuts it down."""
