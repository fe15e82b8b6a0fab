"""Stage 4, sampling. Decides which of the graphs that would start here are kept."""

from typing import NamedTuple

from otel_bridge.assembly.judging import Judged
from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.shared_ids import CALLED
from otel_bridge.assembly.tree import TOP, Tree
from otel_bridge.conventions.sampling import PARTIAL, REASON, KeptFor, kept_by_chance
from otel_bridge.records.kinds import STEP_CAP
from otel_bridge.retries.work import is_redelivery
from otel_bridge.settings import GraphSettings
from otel_bridge.spans import ENDED, MISSING, Span

Tags = dict[str, str]


class Sample(NamedTuple):
    dropped: set[str]
    # Why each graph is kept, by the id of its first span.
    tags: dict[str, Tags]


class Circumstances(NamedTuple):
    """What is known of the trace beyond the spans that are placed now."""

    has_loss: bool
    # Spans of it go on waiting.
    has_more: bool


def sample(tree: Tree, judged: list[Judged], ledger: Ledger, rules: Rules, known: Circumstances) -> Sample:
    dropped, kept = decided = Sample(set(), {})
    if rules.settings.sample_rate == 1 and not ledger.is_sampled_out:
        return decided
    wrong, filtered = _what_went_wrong(judged), set()
    for each in judged:
        span, parent_id = each.span, tree.parents[each.span.span_id]
        is_late = parent_id in filtered or ledger.has_sampled_out(parent_id)
        if is_late and each.is_filtered:
            filtered.add(span.span_id)  # Its children take its place.
        elif is_late or (
            parent_id == TOP and span.span_id not in ledger.open_steps and not rules.drops_trace(span)
        ):
            family = tree.family(span)
            reason = (
                min((wrong[s.span_id] for s in family if s.span_id in wrong), default=None) if wrong else None
            )
            if is_late:
                tags = {REASON: reason, PARTIAL: "true"} if reason else None
            else:
                tags = _first_decision(span, family, reason, rules.settings, known)
            if tags is None:
                dropped.update([member.span_id for member in family])
            else:
                kept[span.span_id] = tags
    dropped |= filtered
    return decided


def _what_went_wrong(judged: list[Judged]) -> dict[str, KeptFor]:
    """By span id. A failure sorts before a retry."""
    wrong: dict[str, KeptFor] = {}
    for each in judged:
        if each.work_id and is_redelivery(each.span):
            wrong[each.span.span_id] = KeptFor.RETRY
        if retry := each.retry:
            if retry.match.earlier:
                wrong.setdefault(retry.match.earlier.span_id, KeptFor.RETRY)
            if each.failed or retry.match.earlier or retry.hidden:
                wrong[each.span.span_id] = KeptFor.FAILURE if each.failed else KeptFor.RETRY
    return wrong


def _first_decision(
    root: Span, family: list[Span], reason: KeptFor | None, settings: GraphSettings, known: Circumstances
) -> Tags | None:
    if settings.sample_rate == 1:
        return {}
    if root.state == MISSING and _lacks_only_callers(family):
        family = [span for span in family if span.state != MISSING]
        root = family[0]
    reason = reason or _other_reason(root, family, settings, known)
    return {REASON: reason} if reason else kept_by_chance(root, settings.sample_rate)


def _lacks_only_callers(family: list[Span]) -> bool:
    """As behind a gateway or a browser that sends no spans."""
    missing = {span.span_id for span in family if span.state == MISSING}
    return all(span.parent_is_remote or span.kind in CALLED for span in family if span.parent_id in missing)


def _other_reason(
    root: Span, family: list[Span], settings: GraphSettings, known: Circumstances
) -> KeptFor | None:
    if known.has_loss or len(family) > STEP_CAP or MISSING in [span.state for span in family]:
        return KeptFor.LOSS
    if settings.keep_slower is not None:
        lasted_ns = max([span.end_ns for span in family]) - family[0].start_ns
        if lasted_ns >= settings.keep_slower * 1e9:
            return KeptFor.SLOW
    if any(rule.matches(span) for rule in settings.keep_rules for span in family):
        return KeptFor.RULE
    return KeptFor.INCOMPLETE if known.has_more or root.state != ENDED else None
