"""Writes a `step`, after the values that it is first to use.

Few spans hold a secret, so a span is first written as it is. It is redacted, and written again, only if
that text might hold one. The native module writes the same bytes, and leaves to Python what is unusual.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from otel_bridge.assembly.ledger import Attempt, Graph
from otel_bridge.conventions.entries import Entry, own_members, shared_members, span_entry
from otel_bridge.conventions.plans import Keys, Plan
from otel_bridge.conventions.shapes import Shape
from otel_bridge.conventions.translation import Translator, step_name
from otel_bridge.native import IS_BUILT, speedups
from otel_bridge.records.canonical import dump, dump_in_python, pick, quote
from otel_bridge.records.kinds import Step, Value, as_line
from otel_bridge.records.values import capture, capture_logs
from otel_bridge.redaction.signs import might_hold_default_secret
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import LogRecord, Origin, Span

# 80 bits of a content id tell a graph's values apart.
_REMEMBERED_DIGITS = 20


class StepWriter:
    def __init__(self, settings: GraphSettings, translator: Translator) -> None:
        self._translator = translator
        self._redactor = translator.redactor
        self._max_slot = settings.max_slot
        self._searches = settings.redact_defaults
        self._write = self._write_in_python
        self.native = None
        if IS_BUILT:
            members = lru_cache(maxsize=1024)(self._written_members)
            parts = Keys, dump_in_python, might_hold_default_secret, members, own_members
            self.native = speedups.StepWriter(*parts, settings.max_slot, _REMEMBERED_DIGITS)
            self._write = self.native.write

    def write(
        self,
        span: Span,
        shape: Shape,
        logs: Sequence[LogRecord],
        failed: bool,
        notes: Entry,
        with_resource: bool,
        attempt: Attempt,
        started_us: int,
        duration_us: int,
        graph: Graph,
        lines: list[bytes],
    ) -> str:
        """Adds to `lines`, and returns the step's name. `notes` join the span entry."""
        translator, redactor = self._translator, self._redactor
        position = attempt, started_us, duration_us, graph, lines
        if logs:
            logs = redactor.logs(logs)
        name = step_name(span.name)
        if name == span.name and not (redactor.reads_every_span or shape.has_secret_keys):
            plan = shape.plan
            if failed or logs or span.events or not plan:
                plan = translator.plan(span, shape, logs, failed)
            if self._write(span, plan, name, notes, with_resource, self._searches, *position):
                return name

        # Both writers redact the origin themselves.
        span = replace(redactor.span(span), origin=span.origin)
        plan = translator.plan(span, translator.shapes[tuple(span.attributes)], logs, failed)
        if (name := step_name(span.name)) != span.name and span.name:
            notes = notes | {"name": span.name}
        given = span, plan, name, notes, with_resource, False, *position
        if not self._write(*given):
            self._write_in_python(*given)
        return name

    def _written_members(
        self, origin: Origin, kind: int, with_resource: bool
    ) -> tuple[tuple[str, bytes], ...]:
        members = shared_members(self._redactor.origin(origin), kind, with_resource)
        return tuple((key, dump(members[key])) for key in sorted(members))

    def _write_in_python(
        self,
        span: Span,
        plan: Plan,
        name: str,
        notes: Entry,
        with_resource: bool,
        searches: bool,
        attempt: Attempt,
        started_us: int,
        duration_us: int,
        graph: Graph,
        lines: list[bytes],
        /,
    ) -> bool:
        """With `searches`, writes nothing and returns False if the span might hold a secret."""
        attributes, limit, slots = span.attributes, self._max_slot, {}
        for slot, value in (("input", plan.input), ("output", plan.output), ("error", plan.error)):
            if value is not None:
                slots[slot] = capture(pick(value, attributes) if type(value) is Keys else value, limit)
        if (origin := self._redactor.origin(span.origin)) is not span.origin:
            span = replace(span, origin=origin)
        entry = span_entry(span, pick(plan.rest, attributes), with_resource) | notes
        slots["logs"] = capture_logs([entry, *plan.entries], limit)
        if searches and (
            any(handle.size_bytes != len(text) for handle, text in slots.values())
            or might_hold_default_secret(b"\n".join([name.encode(), *(text for _, text in slots.values())]))
            or _holds_bytes(
                [attributes, [e.attributes for e in span.events], [k.attributes for k in span.links]]
            )
        ):
            return False

        graph_id, sent, handles = graph.graph_id, graph.values, {}
        for slot, (handle, text) in slots.items():
            handles[slot] = handle
            if slot != "logs":  # The logs slot holds the span's id, so it is never sent twice.
                key = handle.content_id[:_REMEMBERED_DIGITS]
                if handle.encoding != "json":
                    key += handle.encoding  # The same bytes may come as JSON, text or base64.
                if key in sent:
                    continue
                sent.add(key)
            lines.append(as_line(Value(graph_id, handle.content_id, handle.encoding, quote(text))))
        step = Step(
            graph_id,
            attempt.path,
            attempt.number,
            name,
            started_us,
            duration_us,
            "error" if plan.error else "ok",
            attempt.declared,
            attempt.number > 0,
            handles,
            attempt.parent_name,
            plan.error_class,
        )
        lines.append(as_line(step))
        return True


def _holds_bytes(value: Any) -> bool:
    """Bytes are written as base64, in which the search sees nothing."""
    items = value.values() if type(value) is dict else value
    kinds = set(map(type, items))
    return bytes in kinds or (
        (dict in kinds or list in kinds) and any(_holds_bytes(i) for i in items if type(i) in (dict, list))
    )
