"""How a record changes its graph, whatever came before it. No I/O."""

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from collector.local.excerpts import service_in
from collector.local.schema import IN_FLIGHT, AttemptRow, GraphRow
from collector.local.validation import retained_bytes
from otel_bridge.records.kinds import Record, Step, StepOpen, TraceClose, TraceOpen, Value, started_ms
from otel_bridge.records.paths import ROOT

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Contradiction(Exception):
    """The record contradicts one that was accepted, and has changed nothing."""


class GraphUpdate:
    """One request's effect on one graph.

    `attempts`, `paths` and `content_ids` start as the stored ones among those that the request names.
    """

    def __init__(self, graph: GraphRow, revision: int) -> None:
        self.graph = graph
        self.attempts: dict[tuple[str, int], AttemptRow] = {}
        self.paths: set[str] = set()
        self.content_ids: set[str] = set()
        self.new_contents: dict[str, bytes] = {}
        self.services: set[str | None] = set()
        self._revision = revision

    def apply(self, record: Record) -> None:
        if isinstance(record, Value):
            changed = self._add_value(record)
        elif isinstance(record, TraceOpen):
            changed = self._open(record)
        elif isinstance(record, TraceClose):
            changed = self._close(record)
        else:
            changed = self._merge_attempt(record)
        if changed:
            self.graph.revision = self._revision

    def changed_attempts(self) -> list[AttemptRow]:
        return [attempt for attempt in self.attempts.values() if attempt.revision == self._revision]

    def _add_value(self, record: Value) -> bool:
        if record.content_id in self.content_ids:
            return False
        self.content_ids.add(record.content_id)
        retained = self.new_contents[record.content_id] = retained_bytes(record)
        self.services.add(service_in(retained))
        return True

    def _open(self, record: TraceOpen) -> bool:
        graph = self.graph
        opening = (record.format_version, record.started_at, _encode_sorted(record.tags).decode())
        if graph.started_at is not None:
            if opening != (graph.format_version, graph.started_at, graph.tags):
                raise Contradiction("this trace already has a different trace-open")
            return False
        graph.format_version, graph.started_at, graph.tags = opening
        graph.sort_ms = started_ms(record)
        graph.service = record.tags.get("service.name")
        self.services.add(graph.service)
        graph.otel_trace_id = record.tags.get("otel.trace_id", "").lower() or None
        return True

    def _close(self, record: TraceClose) -> bool:
        # Each close reports the loss known by then, so the greatest is the best informed.
        graph = self.graph
        before = (graph.closed, graph.records_lost, graph.truncated)
        after = (1, max(graph.records_lost, record.records_lost), graph.truncated | record.truncated)
        graph.closed, graph.records_lost, graph.truncated = after
        return after != before

    def _merge_attempt(self, record: Step | StepOpen) -> bool:
        key = (record.path, record.attempt)
        held, merged = self.attempts.get(key), _as_attempt(record, self._revision)
        if held is not None:
            merged = _merged(held, merged)
            if merged == held:
                return False
            merged.revision = self._revision
        self.attempts[key] = merged
        self._summarize(held, merged)
        return True

    def _summarize(self, held: AttemptRow | None, merged: AttemptRow) -> None:
        graph = self.graph
        if held is None:
            graph.step_count += merged.path not in self.paths
            self.paths.add(merged.path)
            graph.attempt_count += 1
            graph.retry_count += merged.attempt > 0
        else:
            graph.in_flight_count -= held.status == IN_FLIGHT
            graph.error_count -= held.status == "error"
        graph.in_flight_count += merged.status == IN_FLIGHT
        graph.error_count += merged.status == "error"
        if merged.duration_us is None:
            graph.last_open_us = max(graph.last_open_us, merged.started_us)
        else:
            start, end = merged.started_us, merged.started_us + merged.duration_us
            graph.first_us = start if graph.first_us is None else min(graph.first_us, start)
            graph.last_us = max(graph.last_us or 0, end)
        if merged.path == ROOT and merged.attempt >= graph.root_attempt:
            graph.root_attempt, graph.status = merged.attempt, merged.status
            graph.name, graph.folded_name = merged.name, merged.name.casefold()


def _as_attempt(record: Step | StepOpen, revision: int) -> AttemptRow:
    attempt = AttemptRow(record.path, record.attempt, revision, record.name, record.started_us, IN_FLIGHT)
    attempt.parent_name = None if record.parent_name is UNSET else record.parent_name
    attempt.declared_retryable = record.declared_retryable
    if isinstance(record, Step):
        attempt.status, attempt.duration_us, attempt.slots = record.status, record.duration_us, record.slots
        attempt.error_class = None if record.error_class is UNSET else record.error_class
        attempt.continues_retry = record.continues_retry
    return attempt


def _merged(held: AttemptRow, offered: AttemptRow) -> AttemptRow:
    """A completion decides everything but the retry flags, which any record may raise."""
    shared = {
        "revision": held.revision,
        "declared_retryable": held.declared_retryable or offered.declared_retryable,
        "continues_retry": held.continues_retry or offered.continues_retry,
    }
    kept = replace(held, **shared)
    if offered.status == IN_FLIGHT:
        return kept
    completed = replace(offered, **shared)
    if held.status != IN_FLIGHT and completed != kept:
        raise Contradiction("this attempt already has a different completion")
    return completed
