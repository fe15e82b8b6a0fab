"""Writes the records of a span that has its position."""

from collections.abc import Sequence

from otel_bridge.assembly.ledger import Attempt, Graph, Ledger
from otel_bridge.assembly.times import LONGEST_US, sound
from otel_bridge.assembly.tree import MISSING_NAME, SYNTHETIC
from otel_bridge.conventions.entries import Entry
from otel_bridge.conventions.shapes import Shape
from otel_bridge.conventions.translation import Translator, step_name
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.canonical import quote
from otel_bridge.records.kinds import Record, Step, StepOpen, Value
from otel_bridge.spans import MISSING, LogRecord, Span

# 80 bits of a content id tell a graph's values apart.
_REMEMBERED_DIGITS = 20


class Writer:
    def __init__(
        self, ledger: Ledger, translator: Translator, records: dict[int, list[Record]], counters: Counters
    ) -> None:
        self._graphs = ledger.graphs
        self._translator = translator
        self._records = records
        self._counters = counters
        self.steps_written = 0

    def announce(self, span: Span, attempt: Attempt) -> str:
        """Writes a `step-open`, and returns its name."""
        graph = self._graphs[attempt.graph]
        name = MISSING_NAME if span.state == MISSING else step_name(self._translator.redactor.text(span.name))
        if span.state == MISSING and graph.closed and not span.span_id.startswith(SYNTHETIC):
            self._counters.graphs.late_loss += 1
        started_us = sound(span.start_ns // 1000 - graph.zero_us)
        self._records[attempt.graph].append(
            StepOpen(
                graph.graph_id,
                attempt.path,
                attempt.number,
                name,
                started_us,
                attempt.declared,
                attempt.parent_name,
            )
        )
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
        """Writes a `step` after the values that it is first to use, and returns its name.

        `notes` join the span entry.
        """
        graph = self._graphs[attempt.graph]
        started_us = span.start_ns // 1000 - graph.zero_us
        duration_us = (span.end_ns - span.start_ns) // 1000
        if not (0 <= started_us <= LONGEST_US and 0 <= duration_us <= LONGEST_US):
            notes |= {"start_time_unix_nano": span.start_ns, "end_time_unix_nano": span.end_ns}
            # With no start, the time since 1970 is not a duration.
            started_us, duration_us = sound(started_us), sound(duration_us) if span.start_ns else 0
        if attempt.evidence_name:
            notes["retry_evidence"] = attempt.evidence_name
        try:
            name, error_class, slots = self._translator.translate(
                span, shape, logs, failed, notes, with_resource
            )
        except Exception as error:
            self._counters.error = error
            self._counters.spans.leave_out(Reason.UNTRANSLATABLE)
            self._counters.logs.leave_out(Reason.UNTRANSLATABLE, len(logs))
            self.count_loss(graph)
            return self.announce(span, attempt)

        records, graph_id, sent = self._records[attempt.graph], graph.graph_id, graph.values
        handles = {}
        for slot, (handle, text) in slots.items():
            handles[slot] = handle
            if slot != "logs":  # The logs slot holds the span's id, so it is never sent twice.
                key = handle.content_id[:_REMEMBERED_DIGITS]
                if handle.encoding != "json":
                    key += handle.encoding  # The same bytes may come as JSON, text or base64.
                if key in sent:
                    continue
                sent.add(key)
            records.append(Value(graph_id, handle.content_id, handle.encoding, quote(text)))
        records.append(
            Step(
                graph_id,
                attempt.path,
                attempt.number,
                name,
                started_us,
                duration_us,
                "error" if failed else "ok",
                attempt.declared,
                attempt.number > 0,
                handles,
                attempt.parent_name,
                error_class,
            )
        )
        self.steps_written += 1
        if attempt.number:
            self._counters.graphs.retries += 1
        if logs:
            self._counters.logs.placed += len(logs)
        return name

    def count_loss(self, graph: Graph) -> None:
        graph.lost += 1
        self._counters.graphs.late_loss += graph.closed
