"""Sends graphs without harming those that the backend already has from another writer.

A graph goes in three stages: its opening up to the first completion, the rest, and its `trace-close`. A
conflict ends it, so a live graph is usually met before anything is added to it.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import msgspec

from collector.history.sending import MAX_BACKLOG_BYTES, ImportSettings, Keep, Sender, TallyingOutbox
from collector.history.summary import LogWithoutTallies, log_incomplete
from collector.threads import map_in_threads
from collector.wording import counted
from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.backoff import Patience
from otel_bridge.counters import CounterGroup
from otel_bridge.delivery.outbox import EntryInfo, Verdict
from otel_bridge.delivery.protocol import ServerStatus, StoredGraph, Unanswered, is_conflict
from otel_bridge.log import logger, printable
from otel_bridge.records.kinds import TraceClose, read_record
from otel_bridge.settings import DeliverySettings

_OPENING, _COMPLETION = b'{"kind":"trace-open","trace_id"', b'{"kind":"step","trace_id"'
_READ_SECONDS = 1.0


class Delivered(CounterGroup):
    """What became of some graphs. It is stored."""

    # Graphs that the backend has not yet answered for.
    unfinished: int = 0
    attempts: int = 0
    rejected_records: int = 0
    live_graphs: int = 0
    # Live graphs with fewer attempts than the input has for them.
    smaller_graphs: int = 0
    # On the local server's clock, when the first was sent. Only the total has it.
    began_ms: int = 0


@dataclass(slots=True)
class _Graph:
    id: str
    tally: Delivered
    stages: deque[list[OutboxEntry]]
    size: int
    attempts: int
    # None once the `trace-close` is queued, or where there is none.
    closing: Closing | None
    # A `trace-close` that was read as a record, and is passed on unchanged.
    saved_close: bytes = b""
    # Stray records, such as kept rejections, belong to a graph that the backend is meant to have.
    is_whole: bool = True
    unanswered: int = 0
    rejected: int = 0
    rejected_attempts: int = 0
    is_live: bool = False

    def would_raise_loss_of(self, stored: StoredGraph) -> bool:
        closing = self.closing or Closing(0, False)
        is_worse = closing.lost + self.rejected > stored.records_lost or closing.truncated > stored.truncated
        return stored.closed and is_worse


def _in_stages(graph_id: str, entries: list[OutboxEntry], tally: Delivered) -> _Graph:
    bodies, closing, saved_close = [entry.body for entry in entries], entries[-1].closing, b""
    if not closing:
        last_line = bodies[-1].rfind(b"\n", 0, -1) + 1
        if closing := _closing_in(bodies[-1][last_line:]):
            bodies[-1], saved_close = bodies[-1][:last_line], bodies[-1][last_line:]
    first, *others = bodies
    cut = first.find(b"\n", first.find(_COMPLETION)) + 1
    stages = [
        [OutboxEntry(graph_id, body, body.count(b"\n"), counts_loss=False) for body in stage if body]
        for stage in ([first[:cut]], [first[cut:], *others])
    ]
    size, attempts = sum(map(len, bodies)), sum(body.count(_COMPLETION) for body in bodies)
    is_whole = first.startswith(_OPENING)
    return _Graph(
        graph_id, tally, deque(filter(None, stages)), size, attempts, closing, saved_close, is_whole
    )


def _closing_in(line: bytes) -> Closing | None:
    try:
        record = read_record(line)
    except (RecursionError, msgspec.DecodeError):
        return None
    return Closing(record.records_lost, record.truncated) if isinstance(record, TraceClose) else None


class _StagedOutbox(TallyingOutbox):
    def __init__(self, keep: Keep) -> None:
        super().__init__(keep)
        self.graphs: dict[str, _Graph] = {}
        # Graphs that wait for the backend to be asked what it has of them.
        self.in_doubt: deque[_Graph] = deque()
        self.graph_bytes = 0
        self._stages_lock = threading.Lock()

    def begin(self, graph: _Graph) -> None:
        with self._stages_lock:
            self.graphs[graph.id] = graph
            self.graph_bytes += graph.size
            graph.tally.unfinished += 1
            self._advance(graph)

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        with self._stages_lock:
            graphs, named = {info.id: self.graphs[info.graph_id] for info in batch}, []
            for each in verdict.named:
                graph = graphs[each.entry_id]
                if graph.is_whole and is_conflict(each.code):
                    graph.is_live = True
                else:
                    graph.rejected_attempts += each.record.startswith(_COMPLETION)
                    named.append(each)
            rejections = Verdict(named, verdict.unnamed)
            super().acknowledge(batch, rejections)
            self.counters.delivered -= verdict.total - rejections.total
            for entry_id, number in rejections.by_entry().items():
                graphs[entry_id].rejected += number
            graphs[batch[0].id].tally.rejected_records += rejections.total
            for graph in graphs.values():
                graph.unanswered -= 1
                if not graph.unanswered:
                    self._advance(graph)

    def settle(self, graph: _Graph) -> None:
        """For a graph that was in doubt."""
        with self._stages_lock:
            if graph.is_live:
                self._end(graph)
            else:
                self._close(graph)

    def _advance(self, graph: _Graph) -> None:
        if graph.is_live:
            self.in_doubt.append(graph)
        elif graph.stages:
            self._queue(graph, graph.stages.popleft())
        elif graph.closing and (graph.closing.lost or graph.closing.truncated or graph.rejected):
            self.in_doubt.append(graph)
        else:
            self._close(graph)

    def _close(self, graph: _Graph) -> None:
        if closing := graph.closing:
            body, graph.closing = graph.saved_close or closing.record(graph.id, graph.rejected), None
            self._queue(graph, [OutboxEntry(graph.id, body, 1, counts_loss=False)])
        else:
            graph.tally.attempts += graph.attempts - graph.rejected_attempts
            self._end(graph)

    def _queue(self, graph: _Graph, entries: list[OutboxEntry]) -> None:
        graph.unanswered = len(entries)
        self.add(entries)

    def _end(self, graph: _Graph) -> None:
        del self.graphs[graph.id]
        self.graph_bytes -= graph.size
        graph.tally.unfinished -= 1


class _LogWithoutConflicts(LogWithoutTallies):
    """A conflict is reported as a live graph, not as a rejection."""

    def warn(self, topic: str, message: str, *arguments: object, exc_info: bool | Exception = False) -> None:
        if not (topic == "rejected" and is_conflict(str(arguments[0]))):
            super().warn(topic, message, *arguments, exc_info=exc_info)


class GuardedSender(Sender):
    """`total` counts the graphs of all finished marks, and may start with those of an earlier run."""

    def __init__(self, delivery: DeliverySettings, settings: ImportSettings, keep: Keep) -> None:
        self._staged = _StagedOutbox(keep)
        super().__init__(delivery, settings, keep, self._staged, _LogWithoutConflicts())
        self.total = Delivered()
        self._tally = Delivered()
        self._marks: deque[tuple[Delivered, Callable[[], None]]] = deque()
        self._can_read, self._has_met_one, self._is_first = True, False, True
        self._readers = delivery.max_in_flight

    def send(self, entries: list[OutboxEntry]) -> None:
        self._wait_until(lambda: self._staged.graph_bytes < MAX_BACKLOG_BYTES)
        if self._is_first:
            self._is_first, status = False, self._status()
            self.total.began_ms = self.total.began_ms or (int(status.now * 1000) if status else 0)
        by_graph = groupby(sorted(entries, key=lambda entry: entry.graph_id), lambda entry: entry.graph_id)
        for graph_id, own in by_graph:
            if graph_id in self._staged.graphs:
                self._wait_until(lambda: graph_id not in self._staged.graphs)  # noqa: B023
            self._staged.begin(_in_stages(graph_id, list(own), self._tally))
        self._dispatcher.wake()

    def mark(self, when_answered: Callable[[], None]) -> None:
        """Calls back, in this thread, once the backend has answered for all that was sent so far."""
        self._marks.append((self._tally, when_answered))
        self._tally = Delivered()
        self._attend()

    def finish(self) -> bool:
        self.mark(lambda: None)
        self._wait_until(lambda: not self._marks)
        status = self._status() if self.total.began_ms else None
        if is_evicted := status and status.evicted.up_to * 1000 >= self.total.began_ms:
            log_incomplete(["the server has already removed some of these graphs: raise its retention-size"])
        return not (self.total.rejected_records or self.total.smaller_graphs or is_evicted)

    def _status(self) -> ServerStatus | None:
        try:
            return self._backend.status()
        except Unanswered as failure:
            logger.debug("cannot ask whether the backend keeps all that it takes: %s", failure)
            return None

    def close(self) -> None:
        rejected_earlier = self.total.rejected_records - self._staged.counters.rejected
        super().close()
        self._pass_marks()
        total = Delivered()
        for tally in (self.total, *(tally for tally, _ in self._marks), self._tally):
            total.update(tally)
        if total != Delivered():
            logger.info("delivered %s", counted(total.attempts, "attempt"))
        if rejected_earlier > 0:
            logger.error("%s rejected in an earlier run", counted(rejected_earlier, "record"))
        if total.live_graphs:
            logger.warning(
                "left alone %s that the backend already had with other content; "
                "--ids derived would import a second copy",
                counted(total.live_graphs, "live graph"),
            )
        if total.smaller_graphs:
            logger.error("%s with fewer attempts than the input", counted(total.smaller_graphs, "live graph"))

    def _wait_until(self, done: Callable[[], bool]) -> None:
        def needs_us() -> bool:
            return bool(self._staged.in_doubt or (self._marks and not self._marks[0][0].unfinished))

        self._attend()
        while not done():
            super()._wait_until(lambda: done() or needs_us())
            self._attend()

    def _attend(self) -> None:
        doubted = [self._staged.in_doubt.popleft() for _ in range(len(self._staged.in_doubt))]
        for graph, stored in zip(doubted, map_in_threads(self._read, doubted, self._readers), strict=True):
            graph.is_live = graph.is_live or bool(stored and graph.would_raise_loss_of(stored))
            if graph.is_live:
                self._note_live(graph, stored)
            self._staged.settle(graph)
        if self._staged.graphs:
            self._dispatcher.wake()
        self._pass_marks()

    def _pass_marks(self) -> None:
        while self._marks and not self._marks[0][0].unfinished:
            tally, when_answered = self._marks.popleft()
            self.total.update(tally)
            when_answered()

    def _read(self, graph: _Graph) -> StoredGraph | None:
        patience = Patience(_READ_SECONDS)
        while self._can_read:
            try:
                return self._backend.stored_graph(graph.id)
            except Unanswered as failure:
                if not patience.pause(first=_READ_SECONDS / 4) and self._can_read:
                    self._can_read = False
                    logger.warning(
                        "cannot read graphs back, so only a conflict will show a live one: %s", failure
                    )
        return None

    def _note_live(self, graph: _Graph, stored: StoredGraph | None) -> None:
        graph.tally.live_graphs += 1
        if not self._has_met_one:
            self._has_met_one = True
            logger.warning("graph %s is already live in the backend, and is left alone", printable(graph.id))
        if stored and stored.attempt_count < graph.attempts:
            graph.tally.smaller_graphs += 1
            counts = f"{stored.attempt_count:,} of the input's {graph.attempts:,} attempts"
            log_incomplete([f"graph {graph.id}: it is already live, with {counts}"])
