"""Stage 8, counting. What became of each span, in the counters, its graph's loss and the retry statistics."""

from collections import defaultdict

from otel_bridge.assembly.ledger import Ledger
from otel_bridge.assembly.positions import Positioned
from otel_bridge.assembly.redacting import Redacted
from otel_bridge.assembly.times import sound
from otel_bridge.assembly.tree import SYNTHETIC
from otel_bridge.assembly.writing import counted_notes
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.kinds import step_name
from otel_bridge.spans import ENDED, KIND_NAMES, MISSING, Attempt
from otel_bridge.statistics.attempts import PlacedAttempt, name_client_calls, notable
from otel_bridge.statistics.entries import add_notes, role_of
from otel_bridge.statistics.fold import fold
from otel_bridge.statistics.operations import operation_of
from otel_bridge.statistics.sums import Sums

# A graph that sampling drops has no failure and no retry, so its positions and times do not matter.
_NOWHERE = Attempt(-1, "", 0, None)
# Of a graph's attempts, for late ones. It bounds the cost of each placing.
_MOST_REMEMBERED = 200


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
    positioned: list[Positioned], redacted: dict[str, Redacted], ledger: Ledger, sums: Sums
) -> None:
    by_graph, continuable = defaultdict[int, list[PlacedAttempt]](list), defaultdict(list)
    for each in positioned:
        judged, at = each.judged, each.attempt or _NOWHERE
        if judged.is_filtered or judged.span.span_id not in redacted:
            continue
        span, zero_us = redacted[judged.span.span_id].span, each.graph.zero_us if each.graph else 0
        name, kind = each.name or step_name(span.name), KIND_NAMES.get(span.kind, "")
        began = zero_us + sound(span.start_ns // 1000 - zero_us)
        attempt = PlacedAttempt(
            operation_of(span.origin.service, name, kind, span.attributes),
            at.path,
            at.number,
            span.span_id,
            span.parent_id,
            began,
            began + sound((span.end_ns - span.start_ns) // 1000),
            judged.failed,
            role_of(name, kind, span.attributes),
        )
        if judged.retry or judged.call or judged.failed or at.number:
            add_notes(attempt, counted_notes(each))
            continuable[at.graph].append(at.path)
        by_graph[at.graph].append(attempt)
    for number, attempts in by_graph.items():
        name_client_calls(attempts)
        if number < 0:
            fold(sums, "", attempts)
            continue
        # A late attempt changes what earlier ones count for, so those are taken back and counted again.
        graph_id, earlier, before = ledger.graphs[number].graph_id, ledger.notable.get(number, []), Sums()
        if earlier:
            fold(before, graph_id, earlier)
            sums.add(before, -1)
        fold(sums, graph_id, earlier + attempts)
        if new := notable(attempts, continuable[number]):
            ledger.notable[number] = (earlier + new)[-_MOST_REMEMBERED:]
