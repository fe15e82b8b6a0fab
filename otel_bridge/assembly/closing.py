"""Closes graphs, with the loss that is known by then."""

from collections import Counter

from otel_bridge.assembly.ledger import DROPPED, Ledger
from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry, outbox_entries
from otel_bridge.assembly.tags import TRACE_ID_TAG
from otel_bridge.assembly.tree import MISSING_NAME, SYNTHETIC, derived_id
from otel_bridge.counters import Counters
from otel_bridge.records import paths
from otel_bridge.records.kinds import StepOpen, trace_open


def finished_graphs(ledger: Ledger) -> list[int]:
    """Those with no running step."""
    finished = set(ledger.unclosed)
    for step in ledger.open_steps.values():
        if not step.is_placeholder:
            finished.discard(step.attempt.graph)
            if not finished:
                break
    return sorted(finished)


def close_graphs(ledger: Ledger, numbers: list[int], entries: list[OutboxEntry], counters: Counters) -> None:
    """Each graph's last entry, or one that is added to `entries`, is told to close it."""
    never_came = (
        Counter(
            [
                step.attempt.graph
                for span_id, step in ledger.open_steps.items()
                if not span_id.startswith(SYNTHETIC)
            ]
        )
        if ledger.open_steps
        else {}
    )
    last_entries = {entry.graph_id: entry for entry in entries}
    for number in numbers:
        graph, missing = ledger.graphs[number], never_came.get(number, 0)
        graph.closed = True
        if graph.graph_id not in last_entries:
            last_entries[graph.graph_id] = OutboxEntry(graph.graph_id, b"", 0, True)
            entries.append(last_entries[graph.graph_id])
        # A refused span may be one of the missing parents, so the two counts are not added.
        last_entries[graph.graph_id].closing = Closing(
            graph.lost + max(missing, ledger.refused), graph.truncated
        )
        ledger.refused = 0
        counters.graphs.closed += 1
        counters.graphs.missing_spans += missing
    ledger.unclosed = [number for number in ledger.unclosed if not ledger.graphs[number].closed]


def graph_of_loss(
    ledger: Ledger, trace_id: str, lost: int, now_ms: int, counters: Counters
) -> list[OutboxEntry]:
    """For lost spans that no graph is left to count: a graph that says so, and nothing more.

    It leaves the trace's id free, so that the spans can still be imported. If more of the trace comes, its
    graph counts them as well, since it lacks them.
    """
    root = ledger.nodes.get(ledger.true_root_id or "")
    if ledger.unclosed or not ledger.refused or (root and root.path == DROPPED):
        return []
    graph_id = derived_id(f"{trace_id} lost {ledger.refused} at {now_ms}", [])
    opening = trace_open(graph_id, now_ms, {TRACE_ID_TAG: trace_id})
    [entry] = outbox_entries(
        graph_id, [opening, StepOpen(graph_id, paths.ROOT, 0, MISSING_NAME, 0, False)], True
    )
    entry.closing = Closing(lost, False)
    counters.graphs.closed += 1
    return [entry]
