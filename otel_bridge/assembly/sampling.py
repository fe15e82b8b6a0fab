"""Decides which graphs of a placing are kept, before anything of them is written."""

from collections.abc import Iterator, Sequence

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.outcomes import Outcomes
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.tree import TOP, Tree, is_behind_platform_hop
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.conventions.sampling import PARTIAL, REASON, KeptFor, kept_by_chance
from otel_bridge.records.kinds import STEP_CAP
from otel_bridge.spans import ENDED, MISSING, Span

Tags = dict[str, str]


class Sampler:
    """`has_more` says that spans of the trace go on waiting, so that this placing is not all of it."""

    def __init__(
        self, tree: Tree, outcomes: Outcomes, waiting: Waiting, ledger: Ledger, rules: Rules, has_more: bool
    ) -> None:
        self._tree = tree
        self._outcomes = outcomes
        self._ledger = ledger
        self._rules = rules
        self._has_more = has_more
        self._has_loss = bool(ledger.refused or waiting.conflicts)

    def decisions(self) -> Iterator[tuple[Span, list[Span], Tags | None]]:
        """Each span that would start a graph, with all that is below it, and its tags if it is kept."""
        ledger, tree = self._ledger, self._tree
        filtered: set[str] = set()
        for rank in tree.order() if ledger.is_sampled_out else range(len(tree.spans)):
            span, parent_id = tree.spans[rank], tree.parents[rank]
            if parent_id == TOP:
                if span.span_id not in ledger.open_steps and not self._rules.drops_trace(span):
                    family = tree.family(span)
                    yield span, family, self._first_decision(span, family)
            elif ledger.is_sampled_out and (parent_id in filtered or ledger.has_sampled_out(parent_id)):
                if self._rules.has_filters and self._rules.filters(span):
                    filtered.add(span.span_id)  # Its children take its place.
                    yield span, [span], None
                    continue
                family = tree.family(span)
                reason = self._went_wrong(self._unfiltered(span, family))
                yield span, family, {REASON: reason, PARTIAL: "true"} if reason else None

    def _first_decision(self, root: Span, family: list[Span]) -> Tags | None:
        rate = self._rules.settings.sample_rate
        if rate == 1:
            return {}
        reason = self._went_wrong(self._unfiltered(root, family)) or self._other_reason(root, family)
        return {REASON: reason} if reason else kept_by_chance(root, rate)

    def _unfiltered(self, root: Span, family: list[Span]) -> list[Span]:
        rules = self._rules
        return [s for s in family if s is root or not rules.filters(s)] if rules.has_filters else family

    def _went_wrong(self, spans: Sequence[Span]) -> KeptFor | None:
        failed, watched = self._outcomes.failed, self._outcomes.watched
        if failed and any(span.span_id in failed for span in spans):
            return KeptFor.FAILURE
        if watched and not self._outcomes.retries.isdisjoint(span.span_id for span in spans):
            return KeptFor.RETRY
        return None

    def _other_reason(self, root: Span, family: list[Span]) -> KeptFor | None:
        settings, tree = self._rules.settings, self._tree
        has_placeholder = tree.has_placeholders and any(span.state == MISSING for span in family)
        if self._has_loss or has_placeholder or len(family) > STEP_CAP:
            return KeptFor.LOSS
        if settings.keep_slower is not None:
            lasted_ns = max([span.end_ns for span in family]) - family[0].start_ns
            if lasted_ns >= settings.keep_slower * 1e9:
                return KeptFor.SLOW
        for rule in settings.keep_rules:
            if any(rule.matches(span.name, span.attributes) for span in family):
                return KeptFor.RULE
        # A process never sees the root above a remote parent, and no one sees a platform's.
        has_root = not root.parent_id or tree.in_process or is_behind_platform_hop(root)
        return KeptFor.INCOMPLETE if self._has_more or root.state != ENDED or not has_root else None
