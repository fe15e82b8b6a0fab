"""Stage 3, judging. Says of each span whether it failed, what it retries, and whether it called a model."""

from collections.abc import Sequence

import msgspec

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.model_calls import CallFinder, ModelCall
from otel_bridge.assembly.rules import Rules
from otel_bridge.assembly.tree import TOP, Tree
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.conventions.shapes import Shape
from otel_bridge.conventions.usage import report_of
from otel_bridge.retries.finder import RetryFinder
from otel_bridge.retries.matching import Retry
from otel_bridge.spans import ENDED, LogRecord, Span


class Judged(msgspec.Struct, gc=False):
    span: Span
    shape: Shape
    logs: Sequence[LogRecord]
    failed: bool
    # A filter matches it. Such a span is no attempt, and its tokens are left to a span that repeats them.
    is_filtered: bool
    retry: Retry | None = None
    call: ModelCall | None = None
    work_id: str = ""
    # For `show --why`.
    why: str = ""


def judge(
    tree: Tree, waiting: Waiting, ledger: Ledger, rules: Rules, *, may_defer: bool
) -> tuple[list[Judged], list[Span]]:
    """The spans in the tree's order, and those that go on waiting.

    A running span that may turn out to be a retry is placed when it has ended, and its descendants with it.
    """
    spans = [_on_its_own(span, tree, waiting, rules) for span in tree.order]
    failed = {each.span.span_id for each in spans if each.failed}
    observes = rules.settings.observe_retries
    retries = RetryFinder(
        tree.spans, failed, waiting.logs_of, ledger.candidates, rules.evidence, observes=observes
    )
    failed_attempts = retries.failed_attempts()
    reports = {
        each.span.span_id: report
        for each in spans
        if (each.shape.may_report_call or each.span.events or each.logs) and not each.is_filtered
        if (report := report_of(each.span, each.logs, each.shape.may_report_call))
    }
    calls = CallFinder(tree, ledger, reports) if reports else None

    judged, deferred, held_back = [], [], set[str]()
    for each in spans:
        span = each.span
        if held_back and tree.parents[span.span_id] in held_back:
            held_back.add(span.span_id)
            deferred.append(span)
            continue
        if not each.is_filtered and retries.concerns(span):
            opened = ledger.open_steps.get(span.span_id)
            each.failed |= span.span_id in failed_attempts
            each.retry = retries.matcher.judge(span, opened.attempt if opened else None, may_defer=may_defer)
            if each.retry is None:
                held_back.add(span.span_id)
                continue
        if rules.explains:
            each.why = (each.retry and each.retry.match.why) or retries.near_miss(span)
        each.work_id = retries.work_id(span)
        if calls and span.state == ENDED:
            each.call = calls.own_call(span)
        judged.append(each)
    if retries.abandoned:
        # A call that was given up shows that it failed only by being made again.
        continued = {
            each.retry.match.earlier.span_id for each in judged if each.retry and each.retry.match.earlier
        }
        for each in judged:
            each.failed |= each.span.span_id in continued and each.span.span_id in retries.abandoned
    if calls:
        calls.remember_open_steps()
    return judged, deferred


def _on_its_own(span: Span, tree: Tree, waiting: Waiting, rules: Rules) -> Judged:
    shape = rules.shapes[tuple(span.attributes)]
    logs = waiting.logs_of(span.span_id) if waiting.logs else ()
    is_filtered = rules.has_filters and tree.parents[span.span_id] != TOP and rules.filters(span)
    return Judged(span, shape, logs, shape.status.failed(span), is_filtered)
