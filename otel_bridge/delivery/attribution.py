"""Sends a batch, and ties the backend's rejections to records or, failing that, to graphs."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from otel_bridge.delivery.outbox import EntryInfo, Outbox, Rejected, Unnamed, Verdict
from otel_bridge.delivery.protocol import Unanswered
from otel_bridge.delivery.splitting import BatchSplitter

# Each costs two requests. A backend that rejects much must not slow delivery without bound.
_MAX_HALVINGS = 32


def send_batch(batch: Sequence[EntryInfo], outbox: Outbox, splitter: BatchSplitter) -> Verdict:
    """Where rejections are only counted, the graphs are sent again in halves to learn whose they are."""

    def send(entries: Sequence[EntryInfo]) -> Verdict:
        return _send(entries, outbox.read(entries), splitter)

    def narrow(entries: Sequence[EntryInfo], verdict: Verdict, halvings: Iterator[int]) -> Verdict:
        if all(each.entry_id is not None for each in verdict.unnamed) or next(halvings, None) is None:
            return verdict
        halves = _halves(entries)
        try:
            answers = [send(half) for half in halves]
        except Unanswered:
            return verdict  # The batch has its answer; the next request will meet the failure.
        # More rejections than before are of the repetition, and say nothing of the records.
        if sum(answer.total for answer in answers) > verdict.total:
            return verdict
        first, second = (narrow(*pair, halvings) for pair in zip(halves, answers, strict=True))
        return Verdict([*first.named, *second.named], [*first.unnamed, *second.unnamed])

    entries = [info for info in batch if info.records]
    return narrow(entries, send(entries), iter(range(_MAX_HALVINGS)))


def _send(entries: Sequence[EntryInfo], lines: bytes, splitter: BatchSplitter) -> Verdict:
    ends = list(accumulate(info.records for info in entries))
    receipt = splitter.send(lines, ends[-1])
    records = lines.split(b"\n") if receipt.named or receipt.unnamed else []

    def rejected(position: int, code: str, message: str) -> Rejected:
        return Rejected(entries[bisect_right(ends, position)].id, records[position], code, message)

    named = [rejected(*rejection) for rejection in receipt.named]
    if not receipt.unnamed:
        return Verdict(named)
    others = sorted(set(range(ends[-1])) - {rejection.position for rejection in receipt.named})
    message = f"the backend rejected {receipt.unnamed} of {len(others)} records, and did not say which"
    candidates = [rejected(position, "possibly_rejected", message) for position in others]
    is_one_graph = len({info.graph_id for info in entries}) == 1
    return Verdict(named, [Unnamed(receipt.unnamed, entries[0].id if is_one_graph else None, candidates)])


def _halves(entries: Sequence[EntryInfo]) -> list[list[EntryInfo]]:
    graphs = list(dict.fromkeys(info.graph_id for info in entries))
    leading = set(graphs[: len(graphs) // 2])
    return [[info for info in entries if (info.graph_id in leading) == side] for side in (True, False)]
