"""Gives every span of a placing a parent: cuts cycles, and adds placeholders for missing spans."""

from collections import defaultdict
from hashlib import sha256
from heapq import heappop, heappush
from itertools import count, repeat
from operator import attrgetter, lt

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.spans import ENDED, INTERNAL, MISSING, Span

MISSING_NAME = "(missing span)"
# In place of a parent's id: the span starts a graph, or has its position from a step-open.
TOP = ""
# A placeholder root that stands for no one span has an id that no span can have.
SYNTHETIC = "root of "
# Values of `cloud.platform` whose front end adds a span before each service, and sends it to no collector.
_PLATFORMS_WITH_OWN_HOP = ("gcp_cloud_run", "gcp_cloud_functions", "gcp_app_engine")

sibling_order = attrgetter("start_ns", "end_ns", "span_id")


class Tree:
    """`spans` is in sibling order; `parents[rank]` is the id that `spans[rank]` hangs from."""

    def __init__(self, spans: list[Span], ledger: Ledger, *, in_process: bool) -> None:
        self._ledger = ledger
        self.in_process = in_process
        self.has_placeholders = False
        self._moved: dict[str, str] = {}
        spans.sort(key=sibling_order)
        self._by_id = by_id = {span.span_id: span for span in spans}
        self.spans, self.parents = spans, [span.parent_id for span in spans]
        ranks = dict(zip(by_id, count()))
        # As a rule each span begins after its parent, and then there is no cycle.
        self._is_in_order = all(map(lt, map(ranks.get, self.parents, repeat(-1)), count()))
        nodes, open_steps = ledger.nodes, ledger.open_steps
        if open_steps:
            self._moved = dict.fromkeys(by_id.keys() & open_steps.keys(), TOP)
        tops = [s for s in spans if s.parent_id not in by_id and s.parent_id not in nodes]
        cut = [] if self._is_in_order else self._cycle_cuts(spans, by_id)
        self._anchor(spans, [top for top in tops if top.span_id not in self._moved], cut, by_id)
        if self._moved:
            self._is_in_order = False
            self.parents = [self._moved.get(span.span_id, span.parent_id) for span in spans]
        self._children: dict[str, list[Span]] = {}

    def order(self) -> list[int]:
        """The ranks, earliest first, but each after its parent."""
        if self._is_in_order:
            return list(range(len(self.spans)))
        order, unplaced = [], set(self._by_id)
        early: dict[str, list[int]] = defaultdict(list)
        for rank, span in enumerate(self.spans):
            if self.parents[rank] in unplaced:
                early[self.parents[rank]].append(rank)
                continue
            order.append(rank)
            unplaced.remove(span.span_id)
            ready = early.pop(span.span_id, None) if early else None
            while ready:
                order.append(heappop(ready))
                span_id = self.spans[order[-1]].span_id
                unplaced.remove(span_id)
                for child in early.pop(span_id, ()):
                    heappush(ready, child)
        return order

    def _anchor(self, spans: list[Span], tops: list[Span], cut: list[Span], by_id: dict[str, Span]) -> None:
        ledger = self._ledger
        roots = [top for top in tops if not top.parent_id]
        if self.in_process:
            self._moved |= {top.span_id: TOP for top in tops if top.parent_is_remote}
        orphans = [top for top in tops if top.parent_id and top.span_id not in self._moved]
        if not orphans and not cut:
            return
        true_root_id = ledger.true_root_id or (
            roots[0].span_id if roots else self._parent_for_orphans(tops, by_id)
        )
        behind_hops = [orphan for orphan in orphans if is_behind_platform_hop(orphan)]
        if true_root_id is None and behind_hops:
            true_root_id = self._root_for_hops(behind_hops[0], min(orphans + cut, key=sibling_order))
        if true_root_id is None and len(orphans) + len(cut) == 1 and (cut or orphans[0].parent_is_remote):
            self._moved[(cut or orphans)[0].span_id] = TOP
            return
        placeholders: dict[str, Span] = {}
        for orphan in orphans:
            if orphan.parent_id not in placeholders and not is_behind_platform_hop(orphan):
                placeholders[orphan.parent_id] = _placeholder(orphan.parent_id, orphan)
        loose = sorted([*placeholders.values(), *behind_hops, *cut], key=sibling_order)
        if true_root_id is None and len(loose) > 1:
            true_root_id = SYNTHETIC + loose[0].span_id
            placeholders[true_root_id] = _placeholder(true_root_id, loose[0])
        self._moved |= {span.span_id: true_root_id or TOP for span in loose}
        if true_root_id in self._moved and self._moved[true_root_id] == true_root_id:
            self._moved[true_root_id] = TOP
        self.has_placeholders = bool(placeholders)
        by_id |= placeholders
        spans += placeholders.values()
        spans.sort(key=sibling_order)

    def _root_for_hops(self, first_behind_hop: Span, first_orphan: Span) -> str | None:
        """The service that a request reached first stands in for the root, which is the platform's."""
        for graph in self._ledger.graphs[-1:]:
            if graph.zero_us * 1000 <= first_orphan.start_ns:
                return graph.root_id
        return first_orphan.span_id if first_orphan is first_behind_hop else None

    def _parent_for_orphans(self, tops: list[Span], by_id: dict[str, Span]) -> str | None:
        """Where orphans go when no true root starts a graph."""
        ledger = self._ledger
        for span_id in self._moved:
            if span_id in ledger.open_steps and not by_id[span_id].parent_id:
                return ledger.graphs[ledger.open_steps[span_id].attempt.graph].root_id
        if not self.in_process:
            return None
        for number in reversed(ledger.unclosed):
            if ledger.graphs[number].has_real_root:
                return ledger.graphs[number].root_id
        return next((top.span_id for top in tops if top.parent_is_remote), None)

    def _cycle_cuts(self, spans: list[Span], by_id: dict[str, Span]) -> list[Span]:
        """The earliest span of each cycle."""
        cuts = []
        reached_from = dict.fromkeys(self._moved, -1)
        for walk, span in enumerate(spans):
            span_id = span.span_id
            while span_id in by_id and span_id not in reached_from:
                reached_from[span_id] = walk
                span_id = by_id[span_id].parent_id
            if reached_from.get(span_id) == walk:
                cycle = [by_id[span_id]]
                while cycle[-1].parent_id != span_id:
                    cycle.append(by_id[cycle[-1].parent_id])
                cuts.append(min(cycle, key=sibling_order))
        return cuts

    def family(self, top: Span) -> list[Span]:
        """`top` and its descendants in this placing."""
        if not self._children:
            starts = set(self.parents) - self._by_id.keys()
            if starts == {self._moved.get(top.span_id, top.parent_id)} and self.parents.count(*starts) == 1:
                return self.spans
            for span, parent_id in zip(self.spans, self.parents, strict=True):
                self._children.setdefault(parent_id, []).append(span)
        family = [top]
        for span in family:
            family += self._children.get(span.span_id, ())
        return sorted(family, key=sibling_order)


def derived_id(trace_id: str, family: list[Span]) -> str:
    """An id that no other ledger gives to other spans. A span that only started counts as another."""
    ids = sorted(s.span_id + ("" if s.state == ENDED else "+") for s in family if s.state != MISSING)
    return sha256(" ".join([trace_id, *ids]).encode()).hexdigest()[:32]


def is_behind_platform_hop(orphan: Span) -> bool:
    return orphan.parent_is_remote and orphan.origin.resource.get("cloud.platform") in _PLATFORMS_WITH_OWN_HOP


def _placeholder(span_id: str, first_child: Span) -> Span:
    start = first_child.start_ns
    return Span(
        first_child.trace_id,
        span_id,
        TOP,
        MISSING_NAME,
        INTERNAL,
        start,
        start,
        {},
        first_child.origin,
        state=MISSING,
    )
