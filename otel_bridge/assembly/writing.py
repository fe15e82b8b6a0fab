"""Writes the records of a span that has its position."""

from collections.abc import Sequence

from otel_bridge.assembly.ledger import Attempt, Graph, Ledger
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.times import LONGEST_US, sound
from otel_bridge.assembly.tree import MISSING_NAME, SYNTHETIC
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.shapes import Shape
from otel_bridge.conventions.translation import step_name
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.kinds import StepOpen, as_line
from otel_bridge.spans import MISSING, LogRecord, Span


class Writer:
    def __init__(
        self, ledger: Ledger, rules: Rules, records: dict[int, list[bytes]], counters: Counters
    ) -> None:
        self._graphs = ledger.graphs
        self._redactor = rules.translator.redactor
        self._write_step = rules.steps.write
        self._records = records
        self._counters = counters
        self.steps_written = 0

    def announce(self, span: Span, attempt: Attempt) -> str:
        """Writes a `step-open`, and returns its name."""
        graph = self._graphs[attempt.graph]
        name = MISSING_NAME if span.state == MISSING else step_name(self._redactor.text(span.name))
        if span.state == MISSING and graph.closed and not span.span_id.startswith(SYNTHETIC):
            self._counters.graphs.late_loss += 1
        started_us = sound(span.start_ns // 1000 - graph.zero_us)
        position = graph.graph_id, attempt.path, attempt.number
        record = StepOpen(*position, name, started_us, attempt.declared, attempt.parent_name)
        self._records[attempt.graph].append(as_line(record))
        return name

    def complete(
        self,
        span: Span,
        shape: Shape,
        logs: Sequence[LogRecord],
        failed: bool,
        with_resource: bool,
        attempt: Attempt,
        notes: Entry,
    ) -> str:
        """Writes a `step`, and returns its name. `notes` join the span entry."""
        graph = self._graphs[attempt.graph]
        started_us = span.start_ns // 1000 - graph.zero_us
        duration_us = (span.end_ns - span.start_ns) // 1000
        if not (0 <= started_us <= LONGEST_US and 0 <= duration_us <= LONGEST_US):
            notes |= {"start_time_unix_nano": span.start_ns, "end_time_unix_nano": span.end_ns}
            # With no start, the time since 1970 is not a duration.
            started_us, duration_us = sound(started_us), sound(duration_us) if span.start_ns else 0
        if attempt.evidence_name:
            notes["retry_evidence"] = attempt.evidence_name
        lines = self._records[attempt.graph]
        try:
            name = self._write_step(
                span,
                shape,
                logs,
                failed,
                notes,
                with_resource,
                attempt,
                started_us,
                duration_us,
                graph,
                lines,
            )
        except Exception as error:
            self._counters.error = error
            self._counters.spans.leave_out(Reason.UNTRANSLATABLE)
            self._counters.logs.leave_out(Reason.UNTRANSLATABLE, len(logs))
            self.count_loss(graph)
            return self.announce(span, attempt)
        self.steps_written += 1
        if attempt.number:
            self._counters.graphs.retries += 1
        if logs:
            self._counters.logs.placed += len(logs)
        return name

    def count_loss(self, graph: Graph) -> None:
        graph.lost += 1
        self._counters.graphs.late_loss += graph.closed
