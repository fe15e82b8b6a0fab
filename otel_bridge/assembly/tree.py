"""Stage 2, the tree. Gives every span a parent: cuts cycles, and adds placeholders for missing spans."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from heapq import heappop, heappush

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.shared_ids import own_id
from otel_bridge.spans import ENDED, INTERNAL, MISSING, Span, sibling_order

MISSING_NAME = "(missing span)"
# In place of a parent's id: the span starts a graph, or has its position from a step-open.
TOP = ""
# A placeholder root that stands for no one span has an id that no span can have.
SYNTHETIC = "root of "
# Values of `cloud.platform` whose front end adds a span before each service, and sends it to no collector.
_PLATFORMS_WITH_OWN_HOP = ("gcp_cloud_run", "gcp_cloud_functions", "gcp_app_engine")


class Tree:
    """`spans` is in sibling order. `order` has them earliest first too, but each after its parent."""

    def __init__(self, spans: list[Span], parents: dict[str, str]) -> None:
        self.spans = spans
        # By span id: the id that it hangs from.
        self.parents = parents
        self.order = _parents_first(spans, parents)

    def family(self, top: Span) -> list[Span]:
        """`top` and its descendants in this placing, in sibling order."""
        family, children = [top], self._children
        for span in family:
            family += children.get(span.span_id, ())
        return self.spans if len(family) == len(self.spans) else sorted(family, key=sibling_order)

    @cached_property
    def _children(self) -> dict[str, list[Span]]:
        children = defaultdict(list)
        for span in self.spans:
            children[self.parents[span.span_id]].append(span)
        return children


def build_tree(spans: list[Span], ledger: Ledger, is_shared: Callable[[], bool], *, in_process: bool) -> Tree:
    spans = sorted(spans, key=sibling_order)
    anchoring = _Anchoring(spans, ledger, in_process)
    if placeholders := anchoring.anchor(is_shared):
        spans = sorted(spans + placeholders, key=sibling_order)
    return Tree(spans, {span.span_id: span.parent_id for span in spans} | anchoring.moved)


def _parents_first(spans: list[Span], parents: dict[str, str]) -> list[Span]:
    order, unplaced = [], set(parents)
    early: dict[str, list[int]] = defaultdict(list)
    for rank, span in enumerate(spans):
        if (parent_id := parents[span.span_id]) in unplaced:
            early[parent_id].append(rank)
            continue
        order.append(span)
        unplaced.remove(span.span_id)
        ready = early.pop(span.span_id, None) if early else None
        while ready:
            order.append(span := spans[heappop(ready)])
            unplaced.remove(span.span_id)
            for child in early.pop(span.span_id, ()):
                heappush(ready, child)
    return order


class _Anchoring:
    """Finds a place for each span that its own parent does not give one."""

    def __init__(self, spans: list[Span], ledger: Ledger, in_process: bool) -> None:
        self._ledger = ledger
        self._in_process = in_process
        self._by_id = {span.span_id: span for span in spans}
        # By span id: the id that it hangs from in place of its parent's.
        self.moved = dict.fromkeys(filter(ledger.open_steps.__contains__, self._by_id), TOP)

    def anchor(self, is_shared: Callable[[], bool]) -> list[Span]:
        """Fills in `moved`, and returns the placeholders."""
        ledger, by_id, moved = self._ledger, self._by_id, self.moved
        for span in by_id.values() if ledger.shared_ids else ():
            # A shared id's children belong to the called half, unless they ran where the caller did.
            if ledger.shared_ids.get(span.parent_id, span.origin.resource_key) != span.origin.resource_key:
                called = own_id(span.parent_id)
                if called != span.span_id and (called in by_id or called in ledger.nodes):
                    moved.setdefault(span.span_id, called)
        outer = (s for s in by_id.values() if s.parent_id not in by_id and s.span_id not in moved)
        tops, cut = [s for s in outer if s.parent_id not in ledger.nodes], self._cycle_cuts()
        roots = [top for top in tops if not top.parent_id]
        called_from_outside = {top.span_id: TOP for top in tops if top.parent_is_remote}
        # A parent in another process is not lost to the exporter, nor is one in another tenant.
        if self._in_process or (called_from_outside and is_shared()):
            moved |= called_from_outside
        orphans = [top for top in tops if top.parent_id and top.span_id not in moved]
        if not orphans and not cut:
            return []
        true_root_id = ledger.true_root_id or (roots[0].span_id if roots else self._parent_for_orphans(tops))
        behind_hops = [orphan for orphan in orphans if is_behind_platform_hop(orphan)]
        if true_root_id is None and behind_hops:
            true_root_id = self._root_for_hops(behind_hops[0], min(orphans + cut, key=sibling_order))
        if true_root_id is None and len(orphans) + len(cut) == 1 and (cut or orphans[0].parent_is_remote):
            moved[(cut or orphans)[0].span_id] = TOP
            return []
        placeholders: dict[str, Span] = {}
        for orphan in orphans:
            if orphan.parent_id not in placeholders and not is_behind_platform_hop(orphan):
                placeholders[orphan.parent_id] = _placeholder(orphan.parent_id, orphan)
        loose = sorted([*placeholders.values(), *behind_hops, *cut], key=sibling_order)
        if true_root_id is None and len(loose) > 1:
            true_root_id = SYNTHETIC + loose[0].span_id
            placeholders[true_root_id] = _placeholder(true_root_id, loose[0])
        moved |= {span.span_id: true_root_id or TOP for span in loose}
        if true_root_id in moved and moved[true_root_id] == true_root_id:
            moved[true_root_id] = TOP
        return list(placeholders.values())

    def _root_for_hops(self, first_behind_hop: Span, first_orphan: Span) -> str | None:
        """The service that a request reached first stands in for the root, which is the platform's."""
        graph = self._ledger.graphs.get(self._ledger.graph_count - 1)
        if graph and graph.zero_us * 1000 <= first_orphan.start_ns:
            return graph.root_id
        return first_orphan.span_id if first_orphan is first_behind_hop else None

    def _parent_for_orphans(self, tops: list[Span]) -> str | None:
        """Where orphans go when no true root starts a graph."""
        ledger = self._ledger
        for span_id in self.moved:
            if span_id in ledger.open_steps and not self._by_id[span_id].parent_id:
                return ledger.graphs[ledger.open_steps[span_id].attempt.graph].root_id
        if not self._in_process:
            return None
        for number in reversed(ledger.unclosed):
            if ledger.graphs[number].has_real_root:
                return ledger.graphs[number].root_id
        return next((top.span_id for top in tops if top.parent_is_remote), None)

    def _cycle_cuts(self) -> list[Span]:
        """The earliest span of each cycle."""
        cuts, by_id = [], self._by_id
        reached_from = dict.fromkeys(self.moved, -1)
        for walk, span_id in enumerate(by_id):
            while span_id in by_id and span_id not in reached_from:
                reached_from[span_id] = walk
                span_id = by_id[span_id].parent_id
            if reached_from.get(span_id) == walk:
                cycle = [by_id[span_id]]
                while cycle[-1].parent_id != span_id:
                    cycle.append(by_id[cycle[-1].parent_id])
                cuts.append(min(cycle, key=sibling_order))
        return cuts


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
