"""Stage 7, writing. Positioned, redacted spans in; their records out."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import UNSET

from otel_bridge.assembly.ledger import Graph
from otel_bridge.assembly.positions import Positioned
from otel_bridge.assembly.redacting import Redacted
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.sampling import Tags
from otel_bridge.assembly.tags import graph_tags
from otel_bridge.assembly.times import LONGEST_US, sound
from otel_bridge.conventions.entries import Entry, entries_of, span_entry
from otel_bridge.conventions.slots import input_and_output
from otel_bridge.conventions.status import error_of, will_retry
from otel_bridge.counters import Counters
from otel_bridge.records.canonical import pick
from otel_bridge.records.kinds import Handle, Record, Slot, Step, StepOpen, Value, step_name, trace_open
from otel_bridge.records.values import capture, capture_logs
from otel_bridge.retries.matching import WHY
from otel_bridge.spans import ERROR, Attempt

# 80 bits of a content id tell a graph's values apart.
_REMEMBERED_DIGITS = 20
_SLOTS: tuple[Slot, ...] = ("input", "output", "error")


def write(
    positioned: list[Positioned],
    redacted: dict[str, Redacted],
    tags: Mapping[str, Tags],
    trace_tags: Tags,
    rules: Rules,
    counters: Counters,
) -> tuple[dict[int, list[Record]], set[str]]:
    """The records by graph number, and the ids of the spans that were completed.

    `tags` are for the graph that each span starts, and `trace_tags` for all of them.
    """
    records, completed = defaultdict[int, list[Record]](list), set()
    for each in positioned:
        span, at, graph = each.judged.span, each.attempt, each.graph
        if not (at and graph):
            continue
        own = records[at.graph]
        if each.family:
            all_tags = graph_tags(span, each.family, rules) | tags.get(span.span_id, {})
            own.append(trace_open(graph.graph_id, graph.zero_us // 1000, all_tags | trace_tags))
        if span.span_id in redacted:
            try:
                own += _step(each, at, graph, redacted[span.span_id], rules)
                completed.add(span.span_id)
                continue
            except Exception:
                counters.note_error()
        # A span that cannot be written stays open, so that its children have their parent.
        started_us = sound(span.start_ns // 1000 - graph.zero_us)
        own.append(
            StepOpen(
                graph.graph_id,
                at.path,
                at.number,
                each.name,
                started_us,
                at.declared,
                at.parent_name or UNSET,
            )
        )
    return records, completed


def _step(
    positioned: Positioned, at: Attempt, graph: Graph, redacted: Redacted, rules: Rules
) -> list[Record]:
    """The `step`, after the values that it is the first of its graph to use."""
    span, settings = redacted.span, rules.settings
    entries = entries_of(span, redacted.logs) if span.events or redacted.logs else ()
    if settings.capture_content:
        asked, answered, rest = input_and_output(span.attributes, redacted.shape, entries, rules.shapes)
    else:
        asked, answered, rest = None, None, tuple(span.attributes)
    error = error_of(span, entries) if positioned.judged.failed else None
    entry = span_entry(span, pick(rest, span.attributes), positioned.with_resource)
    _add_notes(entry, positioned, at, redacted, rules)

    started_us, duration_us = span.start_ns // 1000 - graph.zero_us, (span.end_ns - span.start_ns) // 1000
    if not (0 <= started_us <= LONGEST_US and 0 <= duration_us <= LONGEST_US):
        entry |= {"start_time_unix_nano": span.start_ns, "end_time_unix_nano": span.end_ns}
        # With no start, the time since 1970 is not a duration.
        started_us, duration_us = sound(started_us), sound(duration_us) if span.start_ns else 0

    graph_id, limit = graph.graph_id, settings.max_slot
    records: list[Record] = []
    slots: dict[Slot, Handle] = {}
    unsent = []
    for slot, value in zip(_SLOTS, (asked, answered, error), strict=True):
        if value is not None:
            handle, text = capture(value, limit)
            slots[slot], key = handle, handle.content_id[:_REMEMBERED_DIGITS]
            if handle.encoding != "json":
                key += handle.encoding  # The same bytes may come as JSON, text or base64.
            if key not in graph.values and key not in unsent:
                unsent.append(key)
                records.append(Value(graph_id, handle.content_id, handle.encoding, text.decode()))
    # The logs slot holds the span's id, so it is never sent twice.
    handle, text = capture_logs([entry, *entries], limit)
    slots["logs"] = handle
    records.append(Value(graph_id, handle.content_id, handle.encoding, text.decode()))
    graph.values.update(unsent)
    records.append(
        Step(
            graph_id,
            at.path,
            at.number,
            positioned.name,
            started_us,
            duration_us,
            "error" if error else "ok",
            at.declared,
            at.number > 0,
            slots,
            at.parent_name or UNSET,
            step_name(error["type"]) if error else UNSET,
        )
    )
    return records


def _add_notes(entry: Entry, positioned: Positioned, at: Attempt, redacted: Redacted, rules: Rules) -> None:
    """What the span entry says beyond the span's own fields."""
    span, judged = redacted.span, positioned.judged
    if judged.retry or judged.call or judged.failed or at.number:
        entry |= counted_notes(positioned)
    if span.status == ERROR and not judged.failed:
        entry["status"] = "error"  # The record's status is not the span's, so the entry keeps that.
    if span.name != positioned.name and span.name:
        entry["name"] = span.name
    if rules.explains and judged.why:
        entry[WHY] = rules.redactor.text(judged.why)
    elif rules.explains and at.number:
        entry[WHY] = f"{at.evidence_name}, judged while it was running"
    if redacted.work_id:
        entry["work_id"] = redacted.work_id
    if redacted.model:
        entry["model"] = redacted.model


def counted_notes(positioned: Positioned) -> Entry:
    """The part of the span entry that the retry statistics read."""
    judged, at = positioned.judged, positioned.attempt
    usage = judged.call and judged.call.report.usage
    notes = {
        "retry_evidence": at and at.evidence_name,
        "hidden_retries": judged.retry and judged.retry.hidden,
        "will_retry": judged.failed and will_retry(judged.span),
        "usage": usage
        and {name: n for place, (name, n) in enumerate(usage._asdict().items()) if n or place < 2},
    }
    return {key: note for key, note in notes.items() if note}
