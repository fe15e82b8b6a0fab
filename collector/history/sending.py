"""Sends graphs no faster than the backend takes them, and gives up on one that keeps failing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from collector.history.summary import LogWithoutTallies, counted
from collector.pipeline.delivery_watch import DeliveryWatch
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.configuration import duration, setting
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import EntryInfo, MemoryOutbox, Rejected
from otel_bridge.delivery.protocol import Backend, Unanswered
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger, printable
from otel_bridge.settings import DeliverySettings

MAX_BACKLOG_BYTES = 32 << 20
_REASONS_LISTED = 20


@dataclass(frozen=True)
class ImportSettings:
    give_up_after: float = setting("1m", duration, "how long import goes on trying while nothing is taken")


class _TallyingOutbox(MemoryOutbox):
    def __init__(self) -> None:
        super().__init__()
        self.reasons: Counter[str] = Counter()
        self.first_graphs: dict[str, str] = {}

    def acknowledge(self, batch: Sequence[EntryInfo], rejected: Sequence[Rejected]) -> None:
        graph_ids = {info.id: info.graph_id for info in batch}
        for each in rejected:
            reason = f"{each.code}: {each.message}"
            if reason not in self.reasons and len(self.reasons) >= _REASONS_LISTED:
                reason = "other reasons"
            self.reasons[reason] += 1
            self.first_graphs.setdefault(reason, graph_ids[each.entry_id])
        super().acknowledge(batch, rejected)


class Sender:
    def __init__(self, delivery: DeliverySettings, settings: ImportSettings) -> None:
        self._backend = Backend(delivery)
        self._give_up_after = settings.give_up_after
        self._outbox = _TallyingOutbox()
        self._dispatcher = Dispatcher(self._outbox, self._backend, delivery, LogWithoutTallies())

    def warn_if_unreachable(self) -> None:
        """Reading may take minutes, and a mistyped endpoint should show before that."""
        try:
            self._backend.check_version()
        except Unanswered as failure:
            logger.warning("%s is not ready: %s", self._backend.name, failure)

    def send(self, entries: list[OutboxEntry]) -> None:
        self._wait_until(lambda: self._outbox.weight < MAX_BACKLOG_BYTES)
        self._outbox.add(entries)
        self._dispatcher.wake()

    def finish(self) -> bool:
        """Waits for the last answer, and returns whether every record was accepted."""
        self._wait_until(lambda: not self._outbox.oldest(0, 1))
        return not self._outbox.reasons

    def close(self) -> None:
        self._dispatcher.stop()
        if self._outbox.counters.queued:
            logger.info(
                "%s accepted %s",
                self._backend.name,
                counted(self._outbox.counters.delivered, "record"),
            )
        for reason, number in self._outbox.reasons.most_common():
            graph_id = printable(self._outbox.first_graphs[reason])
            logger.error("%s rejected, first in graph %s: %s", counted(number, "record"), graph_id, reason)

    def _wait_until(self, done: Callable[[], bool]) -> None:
        if failure := DeliveryWatch(self._dispatcher, self._give_up_after).wait_until(done):
            raise BridgeError(
                f"gave up on {self._backend.name}: {failure}. Not all records were sent; "
                "importing the same files again is safe"
            )
