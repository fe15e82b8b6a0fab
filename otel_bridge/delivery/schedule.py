"""Chooses the next batch, and how long to pause after a failure. No I/O; time is an argument."""

import math
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_bridge.delivery.outbox import EntryInfo
from otel_bridge.delivery.protocol import Unanswered
from otel_bridge.settings import DeliverySettings

_FIRST_PAUSE_SECONDS = 0.5
_MAX_SUSPECTS = 10_000
# The search for a batch's further entries must not read a whole backlog.
_MAX_PASSED_OVER = 2000


class _Suspect(NamedTuple):
    """A graph that was in a batch that failed, and may be the reason."""

    strikes: int
    # Each strike divides the graphs that may share a batch with it.
    company: int
    failed_at: float
    not_before: float


class Schedule:
    """A graph is in one request at a time, so its records arrive in order."""

    def __init__(self, settings: DeliverySettings) -> None:
        self._settings = settings
        self._in_flight: set[str] = set()
        self._suspects: dict[str, _Suspect] = {}
        self._succeeded_at = -math.inf
        self._paused_until = -math.inf
        self.failures = 0

    def may_send(self, now: float) -> bool:
        # A failing server is tried by one request at a time.
        return now >= self._paused_until and not (self.failures and self._in_flight)

    def next_change(self, now: float) -> float | None:
        """When waiting alone will make something sendable."""
        times = self._paused_until, *(suspect.not_before for suspect in self._suspects.values())
        return min((time for time in times if time > now), default=None)

    def claim(self, pending: Iterable[EntryInfo], now: float, max_bytes: int) -> list[EntryInfo]:
        batch: list[EntryInfo] = []
        graphs: set[str] = set()
        records = size = passed_over = 0
        first: _Suspect | None = None
        for info in pending:
            suspect = self._suspects.get(info.graph_id)
            is_held = info.graph_id in self._in_flight or (suspect and now < suspect.not_before)
            if not batch:
                if is_held:
                    continue
                first = suspect
            elif is_held or (suspect and suspect.strikes) != (first and first.strikes):
                passed_over += 1
                if passed_over > _MAX_PASSED_OVER:
                    break
                continue
            records, size = records + info.records, size + info.size
            is_full = records > self._settings.max_batch_records or size >= max_bytes
            if batch and (
                is_full or (first and info.graph_id not in graphs and len(graphs) >= first.company)
            ):
                break
            batch.append(info)
            graphs.add(info.graph_id)
        self._in_flight |= graphs
        return batch

    def succeeded(self, batch: Sequence[EntryInfo], now: float) -> None:
        graphs = {info.graph_id for info in batch}
        self._in_flight -= graphs
        for graph_id in graphs & self._suspects.keys():
            del self._suspects[graph_id]
        self._succeeded_at, self.failures = now, 0

    def failed(self, batch: Sequence[EntryInfo], failure: Unanswered, now: float) -> None:
        graphs = {info.graph_id for info in batch}
        self._in_flight -= graphs
        suspect = self._suspects.get(batch[0].graph_id)
        others_get_through = failure.may_be_content and suspect and self._succeeded_at > suspect.failed_at
        # Requests that were in flight together fail together; that is one failure.
        if not others_get_through and now >= self._paused_until:
            self.failures += 1
            self._paused_until = now + self._pause(self.failures)
        self._paused_until = max(self._paused_until, now + failure.retry_after)
        if failure.may_be_content and (suspect or len(self._suspects) < _MAX_SUSPECTS):
            strikes = suspect.strikes + 1 if suspect else 1
            # Later than the pause, so that graphs that never failed get their turn first.
            not_before = max(now, self._paused_until) + self._pause(strikes)
            struck = _Suspect(strikes, math.ceil(len(graphs) / 4), now, not_before)
            self._suspects |= dict.fromkeys(graphs, struck)

    def hurry(self) -> None:
        """Ends the pauses, for a last try before exit."""
        self._paused_until = -math.inf
        self._suspects = {key: s._replace(not_before=-math.inf) for key, s in self._suspects.items()}

    def _pause(self, failures: int) -> float:
        longest = min(self._settings.max_backoff, _FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20))
        return random.uniform(longest / 2, longest)
