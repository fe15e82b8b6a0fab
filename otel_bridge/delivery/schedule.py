"""Chooses the next batch, and the backoff after a failure. No I/O; time is an argument."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_bridge.backoff import pause_after
from otel_bridge.delivery.outbox import EntryInfo
from otel_bridge.delivery.protocol import Unanswered
from otel_bridge.settings import DeliverySettings

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_RETRYING_GRAPHS = 10_000
# The search for a batch's further entries must not read a whole backlog.
_MAX_SKIPPED = 2000


class _Retry(NamedTuple):
    """The retry state of a graph whose records may have made a batch fail."""

    failures: int
    # The most graphs in its next batch. Each failure divides it, to isolate the graph at fault.
    max_graphs: int
    failed_at: float
    not_before: float


class Schedule:
    """A graph is in one request at a time, so its records arrive in order."""

    def __init__(self, settings: DeliverySettings) -> None:
        self._settings = settings
        self._in_flight: set[str] = set()
        self._retries: dict[str, _Retry] = {}
        self._succeeded_at = -math.inf
        self._paused_until = -math.inf
        self.failures = 0

    def may_send(self, now: float) -> bool:
        # A failing server is tried by one request at a time.
        return now >= self._paused_until and not (self.failures and self._in_flight)

    def next_change(self, now: float) -> float | None:
        """When the next backoff ends."""
        times = self._paused_until, *(retry.not_before for retry in self._retries.values())
        return min((time for time in times if time > now), default=None)

    def claim(self, pending: Iterable[EntryInfo], now: float, max_bytes: int) -> list[EntryInfo]:
        batch: list[EntryInfo] = []
        graphs: set[str] = set()
        records = size = skipped = 0
        first: _Retry | None = None
        for info in pending:
            retry = self._retries.get(info.graph_id)
            is_blocked = info.graph_id in self._in_flight or (retry and now < retry.not_before)
            if not batch:
                if is_blocked:
                    continue
                first = retry
            elif is_blocked or (retry and retry.failures) != (first and first.failures):
                skipped += 1
                if skipped > _MAX_SKIPPED:
                    break
                continue
            records, size = records + info.records, size + info.size
            is_full = records > self._settings.max_batch_records or size >= max_bytes
            if batch and (
                is_full or (first and info.graph_id not in graphs and len(graphs) >= first.max_graphs)
            ):
                break
            batch.append(info)
            graphs.add(info.graph_id)
        self._in_flight |= graphs
        return batch

    def succeeded(self, batch: Sequence[EntryInfo], now: float) -> None:
        graphs = {info.graph_id for info in batch}
        self._in_flight -= graphs
        for graph_id in graphs & self._retries.keys():
            del self._retries[graph_id]
        self._succeeded_at, self.failures = now, 0

    def failed(self, batch: Sequence[EntryInfo], failure: Unanswered, now: float) -> None:
        graphs = {info.graph_id for info in batch}
        self._in_flight -= graphs
        retry = self._retries.get(batch[0].graph_id)
        others_succeed = failure.may_be_content and retry and self._succeeded_at > retry.failed_at
        # Requests that were in flight together fail together; that is one failure.
        if not others_succeed and now >= self._paused_until:
            self.failures += 1
            self._paused_until = now + self._backoff(self.failures)
        self._paused_until = max(self._paused_until, now + failure.retry_after)
        if failure.may_be_content and (retry or len(self._retries) < _MAX_RETRYING_GRAPHS):
            failures = retry.failures + 1 if retry else 1
            # After the server's backoff, so that graphs that never failed get their turn first.
            not_before = max(now, self._paused_until) + self._backoff(failures)
            next_retry = _Retry(failures, math.ceil(len(graphs) / 4), now, not_before)
            self._retries |= dict.fromkeys(graphs, next_retry)

    def clear_backoff(self) -> None:
        self._paused_until = -math.inf
        self._retries = {key: s._replace(not_before=-math.inf) for key, s in self._retries.items()}

    def _backoff(self, failures: int) -> float:
        return pause_after(failures, _FIRST_BACKOFF_SECONDS, self._settings.max_backoff)
