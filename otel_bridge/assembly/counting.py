"""Stage 8, counting. What became of each span, in the counters, its graph's loss and the retry statistics."""

from collections import defaultdict

from otel_bridge.assembly.positions import Positioned
from otel_bridge.assembly.redacting import Redacted
from otel_bridge.assembly.times import sound
from otel_bridge.assembly.tree import SYNTHETIC
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.kinds import step_name
from otel_bridge.spans import ENDED, MISSING, Attempt
from otel_bridge.statistics.attempts import PlacedAttempt
from otel_bridge.statistics.fold import Statistics
from otel_bridge.statistics.operations import operation_of

# A graph that sampling drops has no failure and no retry, so its positions and times do not matter.
_NOWHERE = Attempt(-1, "", 0, None)


def count(positioned: list[Positioned], completed: set[str], counters: Counters) -> None:
    counters.spans.placed += len(completed)
    for each in positioned:
        span, logs, graph = each.judged.span, each.judged.logs, each.graph
        if span.span_id in completed:
            if logs:
                counters.logs.placed += len(logs)
            if each.attempt and each.attempt.number:
                counters.graphs.retries += 1
            continue
        reason = each.left_out or (Reason.UNTRANSLATABLE if span.state == ENDED else None)
        if reason and span.state == ENDED:
            counters.spans.leave_out(reason)
            counters.logs.leave_out(reason, len(logs))
        if graph and reason:
            graph.lost += 1
        if (
            graph
            and graph.closed
            and (reason or (span.state == MISSING and not span.span_id.startswith(SYNTHETIC)))
        ):
            counters.graphs.late_loss += 1


def count_attempts(
    positioned: list[Positioned], redacted: dict[str, Redacted], statistics: Statistics
) -> None:
    by_graph = defaultdict[int, list[PlacedAttempt]](list)
    for each in positioned:
        judged, at = each.judged, each.attempt or _NOWHERE
        if judged.is_filtered or judged.span.span_id not in redacted:
            continue
        span, zero_us = redacted[judged.span.span_id].span, each.graph.zero_us if each.graph else 0
        operation = operation_of(span.origin.service, each.name or step_name(span.name), span.attributes)
        attempts = by_graph[at.graph]
        earlier = judged.retry and judged.retry.match.earlier
        if earlier and at.number and earlier.span_id not in redacted:
            began = sound(earlier.start_ns // 1000 - zero_us)
            before = at.path, earlier.attempt.number, earlier.span_id, span.parent_id, began, earlier.failed
            attempts.append(PlacedAttempt(operation, *before, is_counted=True))
        began, usage = sound(span.start_ns // 1000 - zero_us), judged.call and judged.call.report.usage
        attempts.append(
            PlacedAttempt(
                operation, at.path, at.number, span.span_id, span.parent_id, began, judged.failed, usage
            )
        )
    for attempts in by_graph.values():
        statistics.add(attempts)
