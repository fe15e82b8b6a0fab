"""Reads records back as trees of attempts. Saved records may be any part of a graph."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from otel_bridge.assembly.outbox_entries import OutboxEntry, lines_of
from otel_bridge.log import logger, printable
from otel_bridge.records.canonical import parse
from otel_bridge.records.kinds import (
    Record,
    Slot,
    Step,
    StepOpen,
    TraceClose,
    TraceOpen,
    Value,
    read_record,
    started_ms,
)
from otel_bridge.records.paths import ORDINAL_DIGITS


@dataclass
class Branch:
    record: Step | StepOpen
    span_entry: dict[str, Any]
    is_retried: bool
    children: list["Branch"] = field(default_factory=list)


class Outline:
    def __init__(self, graph_id: str) -> None:
        self.id = graph_id
        self.opening: TraceOpen | None = None
        self.zero_ms = 0
        self.closing: TraceClose | None = None
        self.attempts: dict[tuple[str, int], Step | StepOpen] = {}
        self._values: dict[str, Value] = {}

    def add(self, record: Record) -> None:
        match record:
            case TraceOpen():
                self.opening, self.zero_ms = record, started_ms(record)
            case TraceClose():
                self.closing = record
            case Value():
                self._values[record.content_id] = record
            case Step():
                self.attempts[record.path, record.attempt] = record
            case StepOpen():
                self.attempts.setdefault((record.path, record.attempt), record)

    def slot(self, step: Step | StepOpen, name: Slot) -> Any:
        handle = step.slots.get(name) if isinstance(step, Step) else None
        value = self._values.get(handle.content_id) if handle else None
        if value is None or value.encoding == "base64":
            return None
        return parse(value.value) if value.encoding == "json" else value.value

    def roots(self) -> list[Branch]:
        roots: list[Branch] = []
        steps: dict[str, list[Branch]] = defaultdict(list)
        by_span_id: dict[tuple[str, str], Branch] = {}
        for (path, attempt), record in sorted(self.attempts.items()):
            entry = self._span_entry(record)
            node = Branch(record, entry, attempt > 0 or (path, 1) in self.attempts)
            ancestors = (path[:end] for end in range(len(path) - ORDINAL_DIGITS, 0, -ORDINAL_DIGITS))
            if above := next((ancestor for ancestor in ancestors if ancestor in steps), None):
                # Attempts share a path, so only the span entry says which of them a child is from.
                parent = by_span_id.get((above, str(entry.get("parent_span_id"))))
                (parent or _running_at(record.started_us, steps[above])).children.append(node)
            else:
                roots.append(node)
            steps[path].append(node)
            if "span_id" in entry:
                by_span_id[path, str(entry["span_id"])] = node
        return roots

    def _span_entry(self, step: Step | StepOpen) -> dict[str, Any]:
        entries = self.slot(step, "logs")
        return entries[0] if type(entries) is list and entries and type(entries[0]) is dict else {}


def _running_at(time_us: int, attempts: list[Branch]) -> Branch:
    return next((node for node in reversed(attempts) if node.record.started_us <= time_us), attempts[0])


def outlines_of(entries: list[OutboxEntry], use: str) -> tuple[list[Outline], int]:
    """The graphs, and the number of records that fit in none. Each is logged as not put to `use`."""
    outlines: dict[str, Outline] = {}
    faults = 0
    for line in lines_of(entries).splitlines():
        try:
            record = read_record(line)
            if record.trace_id not in outlines:
                outlines[record.trace_id] = Outline(record.trace_id)
            outlines[record.trace_id].add(record)
        except (ValueError, RecursionError) as error:
            faults += 1
            logger.error(
                "a record of %s is not %s: %s", printable(entries[0].graph_id), use, printable(str(error))
            )
    return list(outlines.values()), faults
