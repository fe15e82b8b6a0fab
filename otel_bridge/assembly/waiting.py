"""The spans and log records of one trace that are not placed yet."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.conventions.dialects import logfire
from otel_bridge.conventions.entries import log_entry, span_entry
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.canonical import dump
from otel_bridge.spans import ENDED, LogRecord, Span

_weight, _parent_id = attrgetter("weight"), attrgetter("parent_id")


class LogKey(NamedTuple):
    """Orders a span's log records, and is equal only for one that was sent twice."""

    time_ns: int
    sequence: int
    text: bytes


class Conflict(NamedTuple):
    """A span that was lost because a different one has its id."""

    span_id: str
    outline: bytes


class Waiting:
    """Indexed by parent, so that taking what is ready costs no more than what is taken."""

    __slots__ = ("_children", "_fresh", "_unindexed", "conflicts", "logs", "spans", "weight")

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.logs: dict[str, dict[LogKey, LogRecord]] = {}
        self.conflicts: set[Conflict] = set()
        self.weight = 0
        self._children: dict[str, list[str]] = {}
        self._fresh: list[Span] = []
        # Not yet in `_children`. Most traces come whole, and never need it.
        self._unindexed: list[Span] = []

    def __bool__(self) -> bool:
        return bool(self.spans or self.logs)

    def add_spans(self, spans: list[Span], ledger: Ledger, counters: Counters) -> None:
        by_id = {span.span_id: span for span in spans if logfire.SPAN_TYPE not in span.attributes}
        if (
            ledger.is_split
            or ledger.nodes
            or len(by_id) < len(spans)
            or not self.spans.keys().isdisjoint(by_id)
        ):
            spans = list(self._admitted(spans, ledger, counters))
        else:
            self.spans |= by_id
        self.weight += sum(map(_weight, spans))
        self._fresh += spans
        self._unindexed += spans

    def _admitted(self, spans: list[Span], ledger: Ledger, counters: Counters) -> Iterator[Span]:
        """Holds and yields those that are new, or better than the one that has their id."""
        held, nodes = self.spans, ledger.nodes
        for span in spans:
            if logfire.SPAN_TYPE in span.attributes and span.state == ENDED:
                meaning = logfire.meaning_of(span)
                if isinstance(meaning, LogRecord):
                    counters.spans.leave_out(Reason.LOG_SPAN)
                    counters.logs.received += 1
                    self.add_logs([meaning], ledger, counters)
                    continue
                if meaning is not span:
                    counters.spans.leave_out(Reason.START_NOTICE)
                span = meaning
            span_id = span.span_id
            if span.state == ENDED and _is_to_be_judged(span_id, ledger):
                del nodes[span_id], ledger.unended[span_id]
            if span_id in held:
                if self._better(span, held[span_id], counters) is held[span_id]:
                    continue
                self.weight -= held[span_id].weight
            elif span_id in nodes and (span.state != ENDED or span_id not in ledger.open_steps):
                if span.state == ENDED and span_id in ledger.unended:
                    counters.spans.leave_out(Reason(ledger.unended.pop(span_id).rpartition(".")[2]))
                elif span.state == ENDED:
                    counters.spans.duplicate += 1
                elif span_id in ledger.open_steps:
                    ledger.open_steps[span_id].is_placeholder = False
                continue
            held[span_id] = span
            yield span

    def _index(self) -> dict[str, list[str]]:
        """The ids of each parent's children."""
        for span in self._unindexed:
            self._children.setdefault(span.parent_id, []).append(span.span_id)
        self._unindexed = []
        return self._children

    def _better(self, span: Span, rival: Span, counters: Counters) -> Span:
        """One of two spans with one id. The choice does not depend on which came first."""
        if span.state != ENDED or rival.state != ENDED:
            return span if span.state == ENDED else rival
        kept, loser = sorted((rival, span), key=_fingerprint)
        conflict = Conflict(span.span_id, _outline(loser))
        if _outline(kept) == conflict.outline or conflict in self.conflicts:
            counters.spans.duplicate += 1
        else:
            self.conflicts.add(conflict)
            counters.spans.leave_out(Reason.CONFLICTING_ID)
        return kept

    def add_logs(self, logs: Iterable[LogRecord], ledger: Ledger, counters: Counters) -> None:
        for log in logs:
            if not log.span_id:
                counters.logs.leave_out(Reason.NO_SPAN)
            elif log.span_id in ledger.nodes and not (
                log.span_id in ledger.open_steps or _is_to_be_judged(log.span_id, ledger)
            ):
                counters.logs.leave_out(
                    Reason.SAMPLED if ledger.has_sampled_out(log.span_id) else Reason.LATE
                )
            else:
                records = self.logs.setdefault(log.span_id, {})
                if records.setdefault(LogKey(log.time_ns, log.sequence, dump(log_entry(log))), log) is log:
                    self.weight += log.weight
                else:
                    counters.logs.duplicate += 1

    def logs_of(self, span_id: str) -> list[LogRecord]:
        return [log for _, log in sorted(self.logs.get(span_id, {}).items())]

    def take_logs(self, span_id: str) -> list[LogRecord]:
        records = self.logs_of(span_id)
        self.logs.pop(span_id, None)
        self.weight -= sum(log.weight for log in records)
        return records

    def take_fresh(self) -> list[Span]:
        """The spans added since the last call that still wait."""
        fresh, self._fresh = self._fresh, []
        return [span for span in fresh if self.spans.get(span.span_id) is span]

    def take_if_whole(self) -> list[Span]:
        """All the spans, if they are new, have a root and lack no parent; otherwise none."""
        held = self.spans
        if len(self._fresh) != len(held) or set(map(_parent_id, held.values())).difference(held) != {""}:
            return []
        taken = list(held.values())
        self.spans, self._children, self._fresh, self._unindexed = {}, {}, [], []
        self.weight -= sum(map(_weight, taken))
        return taken

    def take_with_descendants(self, tops: Iterable[Span]) -> list[Span]:
        held, children = self.spans, self._index()
        taken = [held.pop(top.span_id) for top in tops]
        for span in taken:
            for child_id in children.pop(span.span_id, ()):
                # The index may still list a span that was taken, or replaced by one with another parent.
                if child_id in held and held[child_id].parent_id == span.span_id:
                    taken.append(held.pop(child_id))
        self.weight -= sum(map(_weight, taken))
        if not held:
            children.clear()
        return taken

    def placeable_ids(self, ledger: Ledger) -> set[str]:
        """Of the spans that lead to a root or to a placed span."""
        nodes = ledger.nodes
        pending = [
            s.span_id
            for s in self.spans.values()
            if not s.parent_id or s.parent_id in nodes or s.span_id in nodes
        ]
        found = set(pending)
        while pending:
            children = set(self._index().get(pending.pop(), ())) - found
            found |= children
            pending += children
        return found

    def orphans(self) -> list[Span]:
        return [span for span in self.spans.values() if span.parent_id not in self.spans]


def _is_to_be_judged(span_id: str, ledger: Ledger) -> bool:
    """Whether sampling dropped the span while it ran."""
    return ledger.has_sampled_out(span_id) and span_id in ledger.unended


def _outline(span: Span) -> bytes:
    return dump([span.start_ns, span.name, span.kind, span.parent_id])


def _fingerprint(span: Span) -> tuple[bytes, int, bytes]:
    events = [[event.name, event.time_ns, event.attributes] for event in span.events]
    entry = span_entry(span, span.attributes, with_resource=True)
    return _outline(span), -span.end_ns, dump([entry, events, span.status])
