"""Stage 6, redaction. What comes after it sees no other form of a span."""

from collections.abc import Sequence

import msgspec

from otel_bridge.assembly.positions import Positioned
from otel_bridge.assembly.rules import Rules
from otel_bridge.conventions.shapes import Shape
from otel_bridge.counters import Counters, Reason
from otel_bridge.spans import ENDED, LogRecord, Span


class Redacted(msgspec.Struct, gc=False):
    span: Span
    shape: Shape
    logs: Sequence[LogRecord]
    model: str | None
    work_id: str


def redact(positioned: list[Positioned], rules: Rules, counters: Counters) -> dict[str, Redacted]:
    """By span id, for the ended spans that are to be written or counted. One that fails is missing."""
    redacted, redactor = {}, rules.redactor
    for each in positioned:
        judged = each.judged
        if judged.span.state != ENDED or (each.left_out and each.left_out is not Reason.SAMPLED):
            continue
        try:
            span, shape, report = redactor.span(judged.span), judged.shape, judged.call and judged.call.report
            if span.attributes is not judged.span.attributes:
                shape = rules.shapes[tuple(span.attributes)]
            model = redactor.attribute(report.model_key, report.model) if report and report.model else None
            work_id, reader = judged.work_id, rules.evidence
            # An id that redaction takes out could be guessed from its digest.
            may_differ = work_id and span.attributes is not judged.span.attributes
            if may_differ and rules.settings.capture_content:
                is_same = work_id == reader.work_id(span, reader.clues[tuple(span.attributes)])
                work_id = work_id if is_same else ""
            redacted[span.span_id] = Redacted(
                span, shape, judged.logs and redactor.logs(judged.logs), model, work_id
            )
        except Exception:
            counters.note_error()
    return redacted
