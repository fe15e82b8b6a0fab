"""Reads records back as trees of attempts. Saved records may be any part of a graph."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from otel_bridge.records.canonical import parse
from otel_bridge.records.paths import ORDINAL_DIGITS


class Handle(msgspec.Struct):
    content_id: str = ""
    state: str = "present"


class Record(msgspec.Struct):
    """The members, of all five kinds, that a drawing uses."""

    kind: str
    trace_id: str
    started_at: str = ""
    tags: dict[str, str] = {}
    path: str = ""
    attempt: int = 0
    name: str = ""
    started_us: int = 0
    duration_us: int = 0
    status: str = ""
    error_class: str = ""
    slots: dict[str, Handle] = {}
    content_id: str = ""
    encoding: str = ""
    value: str = ""
    records_lost: int = 0
    truncated: bool = False


@dataclass
class Node:
    record: Record
    span_entry: dict[str, Any]
    is_retried: bool
    children: list["Node"] = field(default_factory=list)


class Outline:
    def __init__(self, graph_id: str) -> None:
        self.id = graph_id
        self.opening: Record | None = None
        self.closing: Record | None = None
        self.attempts: dict[tuple[str, int], Record] = {}
        self._values: dict[str, Record] = {}

    def add(self, record: Record) -> None:
        match record.kind:
            case "trace-open":
                self.opening = record
            case "trace-close":
                self.closing = record
            case "value":
                self._values[record.content_id] = record
            case "step":
                self.attempts[record.path, record.attempt] = record
            case "step-open":
                self.attempts.setdefault((record.path, record.attempt), record)

    def slot(self, step: Record, name: str) -> Any:
        value = self._values.get(step.slots[name].content_id) if name in step.slots else None
        if value is None or value.encoding == "base64":
            return None
        return parse(value.value) if value.encoding == "json" else value.value

    def roots(self) -> list[Node]:
        roots: list[Node] = []
        steps: dict[str, list[Node]] = defaultdict(list)
        by_span_id: dict[tuple[str, str], Node] = {}
        for (path, attempt), record in sorted(self.attempts.items()):
            entry = self._span_entry(record)
            node = Node(record, entry, attempt > 0 or (path, 1) in self.attempts)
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

    def _span_entry(self, step: Record) -> dict[str, Any]:
        entries = self.slot(step, "logs")
        return entries[0] if type(entries) is list and entries and type(entries[0]) is dict else {}


def _running_at(time_us: int, attempts: list[Node]) -> Node:
    return next((node for node in reversed(attempts) if node.record.started_us <= time_us), attempts[0])


_decode = msgspec.json.Decoder(Record).decode


def outlines_of(lines: bytes) -> tuple[list[Outline], list[str]]:
    """The graphs, and what is wrong with each record that fits in none."""
    outlines: dict[str, Outline] = {}
    faults = []
    for line in lines.splitlines():
        try:
            record = _decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            faults.append(str(error))
            continue
        if record.trace_id not in outlines:
            outlines[record.trace_id] = Outline(record.trace_id)
        outlines[record.trace_id].add(record)
    return list(outlines.values()), faults
