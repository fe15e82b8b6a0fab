"""The spans and log records of one trace that are not placed yet."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from otel_bridge.assembly.ledger import Ledger, Node, start_mark
from otel_bridge.assembly.shared_ids import CALLED, CALLING, are_halves, parted
from otel_bridge.conventions.entries import log_entry, span_entry
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.canonical import dump
from otel_bridge.spans import ENDED, INTERNAL, LogRecord, Span

_weight, _log_order = attrgetter("weight"), attrgetter("time_ns", "observed_ns", "sequence")


class LogKey(NamedTuple):
    """Equal only for a record that was sent twice."""

    occurrence: int
    text: bytes


class Conflict(NamedTuple):
    """A span that was lost because a different one has its id."""

    span_id: str
    outline: bytes


class Waiting:
    """Indexed by parent, so that taking what is ready costs no more than what is taken."""

    __slots__ = ("_children", "_fresh", "conflicts", "logs", "spans", "weight")

    def __init__(self) -> None:
        self.spans: dict[str, Span] = {}
        self.logs: dict[str, dict[LogKey, LogRecord]] = {}
        self.conflicts: set[Conflict] = set()
        self.weight = 0
        # By parent id. It may still list a span that was taken, or replaced by one with another parent.
        self._children: dict[str, list[str]] = defaultdict(list)
        self._fresh: list[Span] = []

    def __bool__(self) -> bool:
        return bool(self.spans or self.logs)

    def add_spans(self, spans: list[Span], ledger: Ledger, counters: Counters) -> None:
        held, nodes, children = self.spans, ledger.nodes, self._children
        for span in spans:
            span_id = span.span_id
            if (other := held.get(span_id) or nodes.get(span_id)) and are_halves(span.kind, other.kind):
                self._add_other_half(span, other, ledger, counters)
                continue
            if other and span_id in nodes and not _is_wanted_again(span, ledger, counters):
                continue
            if span_id in held:
                if self._better(span, held[span_id], counters) is held[span_id]:
                    continue
                self.weight -= held[span_id].weight
            held[span_id] = span
            children[span.parent_id].append(span_id)
            self._fresh.append(span)
            self.weight += span.weight

    def _add_other_half(self, span: Span, other: Span | Node, ledger: Ledger, counters: Counters) -> None:
        callers = other.origin.resource_key if isinstance(other, Span) else other.resource_key
        halves = [parted(span)]
        if span.kind in CALLING and isinstance(other, Span):
            self.weight -= self.spans.pop(span.span_id).weight
            callers, halves = span.origin.resource_key, [span, parted(other)]
        if halves[-1].kind in CALLED:
            ledger.shared_ids[span.span_id] = callers * (callers != halves[-1].origin.resource_key)
        self.add_spans(halves, ledger, counters)

    def _better(self, span: Span, rival: Span, counters: Counters) -> Span:
        """One of two spans with one id. The choice does not depend on which came first."""
        if span.state != ENDED or rival.state != ENDED:
            return span if span.state == ENDED else rival
        kept, loser = sorted((rival, span), key=_fingerprint)
        conflict = Conflict(span.span_id, _outline(loser))
        if _is_copy(kept, loser) or conflict in self.conflicts:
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
                key = LogKey(log.occurrence, dump([log_entry(log), log.observed_ns]))
                if twin := records.get(key):
                    counters.logs.duplicate += 1
                    # A large trace's chunks are not read in the order in which they came.
                    records[key] = min(twin, log, key=attrgetter("sequence"))
                else:
                    records[key] = log
                    self.weight += log.weight

    def logs_of(self, span_id: str) -> list[LogRecord]:
        """In order of time; then of when they were observed; then as they were sent."""
        if span_id not in self.logs:
            return []
        order = sorted(self.logs[span_id].items(), key=lambda each: (*_log_order(each[1]), each[0]))
        return [log for _, log in order]

    def take_logs(self, span_id: str) -> list[LogRecord]:
        records = list(self.logs.pop(span_id, {}).values())
        self.weight -= sum(log.weight for log in records)
        return records

    def take_fresh(self) -> list[Span]:
        """The spans added since the last call that still wait."""
        fresh, self._fresh = self._fresh, []
        return [span for span in fresh if self.spans.get(span.span_id) is span]

    def take_with_descendants(self, tops: Iterable[Span]) -> list[Span]:
        held, children = self.spans, self._children
        taken = [held.pop(top.span_id) for top in tops]
        for span in taken:
            for child_id in children.pop(span.span_id, ()):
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
            children = set(self._children.get(pending.pop(), ())) - found
            found |= children
            pending += children
        return found

    def orphans(self) -> list[Span]:
        return [span for span in self.spans.values() if span.parent_id not in self.spans]


def _is_wanted_again(span: Span, ledger: Ledger, counters: Counters) -> bool:
    """For a span that the ledger knows. If it is not wanted, it is counted here."""
    span_id = span.span_id
    if span.state != ENDED:
        if span_id in ledger.open_steps:
            ledger.open_steps[span_id].is_placeholder = False
    elif span_id in ledger.open_steps:
        return True
    elif _is_to_be_judged(span_id, ledger):
        del ledger.nodes[span_id], ledger.unended[span_id]
        return True
    elif span_id in ledger.unended:
        counters.spans.leave_out(Reason(ledger.unended.pop(span_id).rpartition(".")[2]))
    elif (node := ledger.nodes[span_id]).start >= 0 and 1 < (node.start - start_mark(span)) % 65536 < 65535:
        counters.spans.leave_out(Reason.CONFLICTING_ID)
        ledger.graphs[node.graph].lost += 1
        counters.graphs.late_loss += ledger.graphs[node.graph].closed
    else:
        counters.spans.duplicate += 1
    return False


def _is_to_be_judged(span_id: str, ledger: Ledger) -> bool:
    """Whether sampling dropped the span while it ran."""
    return ledger.has_sampled_out(span_id) and span_id in ledger.unended


def _outline(span: Span) -> bytes:
    return dump([span.start_ns, span.name, span.kind, span.parent_id])


def _is_copy(one: Span, other: Span) -> bool:
    """Allows for what a format may lose: nanoseconds, a name's capitals, and the kind `internal`."""
    alike = [(span.name.lower(), max(span.kind, INTERNAL), span.parent_id) for span in (one, other)]
    return alike[0] == alike[1] and abs(one.start_ns - other.start_ns) <= 1000


def _fingerprint(span: Span) -> tuple[bool, bytes, int, bytes]:
    """The most exact first."""
    events = [[event.name, event.time_ns, event.attributes] for event in span.events]
    entry = span_entry(span, span.attributes, with_resource=True)
    return not span.start_ns % 1000, _outline(span), -span.end_ns, dump([entry, events, span.status])
