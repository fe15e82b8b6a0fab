"""Sends graphs no faster than the backend takes them, and gives up on one that keeps failing."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from collector.history.summary import LogWithoutTallies
from collector.storage.budget import DiskBudget
from collector.storage.rejected import RejectedRecords
from collector.wording import counted
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.configuration import duration, setting
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import EntryInfo, MemoryOutbox, Rejected, Verdict
from otel_bridge.delivery.protocol import Backend, Unanswered
from otel_bridge.errors import BridgeError
from otel_bridge.log import ThrottledLog, logger, printable
from otel_bridge.settings import DeliverySettings

MAX_BACKLOG_BYTES = 32 << 20
_REASONS_LISTED = 20

Keep = Callable[[Sequence[Rejected]], None]


@dataclass(frozen=True)
class ImportSettings:
    give_up_after: float = setting("1m", duration, "how long to go on trying while every request fails")


class TallyingOutbox(MemoryOutbox):
    def __init__(self, keep: Keep) -> None:
        super().__init__()
        self._keep_rejected = keep
        self.reasons: Counter[str] = Counter()
        self.first_graphs: dict[str, str] = {}

    def acknowledge(self, batch: Sequence[EntryInfo], verdict: Verdict) -> None:
        self._keep_rejected(verdict.to_keep())
        graph_ids = {info.id: info.graph_id for info in batch}
        for each in verdict.named:
            reason = f"{each.code}: {each.message}"
            if reason not in self.reasons and len(self.reasons) >= _REASONS_LISTED:
                reason = "other reasons"
            self.reasons[reason] += 1
            self.first_graphs.setdefault(reason, graph_ids[each.entry_id])
        super().acknowledge(batch, verdict)


class RejectionKeeper:
    """Keeps an import's rejected records, and says at the end what became of them."""

    def __init__(self, directory: Path, max_disk: int) -> None:
        budget = DiskBudget.within_volume(directory, max_disk)
        self._files = RejectedRecords(directory, budget, LogWithoutTallies())
        self._kept = self._dropped = 0

    def keep(self, rejected: Sequence[Rejected]) -> None:
        dropped = self._files.append(rejected)
        self._kept += len(rejected) - dropped
        self._dropped += dropped

    def close(self) -> None:
        if self._kept:
            logger.warning(
                "%s kept in %s; to send again: otel-bridge resend --data-dir %s --endpoint URL",
                counted(self._kept, "record"),
                self._files.directory / "rejected*.jsonl",
                shlex.quote(str(self._files.directory)),
            )
        if self._dropped:
            logger.error("%s could not be kept", counted(self._dropped, "rejected record"))


class Sender:
    """`keep` is given the records that the backend rejected, or may have."""

    def __init__(
        self,
        delivery: DeliverySettings,
        settings: ImportSettings,
        keep: Keep,
        outbox: TallyingOutbox | None = None,
        log: ThrottledLog | None = None,
        trusts_refusals: bool = False,
    ) -> None:
        self._backend = Backend(delivery)
        self._give_up_after = settings.give_up_after
        self._outbox = outbox or TallyingOutbox(keep)
        log = log or LogWithoutTallies()
        self._dispatcher = Dispatcher(
            self._outbox, self._backend, delivery, log, start=False, trusts_refusals=trusts_refusals
        )

    @property
    def may_fail_for_content(self) -> bool:
        return self._dispatcher.latest_failure[0].may_be_content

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
        return not self._outbox.counters.rejected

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
        if unnamed := self._outbox.counters.rejected - self._outbox.reasons.total():
            logger.error("%s rejected, which the backend did not name", counted(unnamed, "record"))

    def _wait_until(self, done: Callable[[], bool]) -> None:
        if failure := self._dispatcher.wait_patiently(done, self._give_up_after):
            raise BridgeError(
                f"gave up on {self._backend.name}: {failure}. Not all records were sent; "
                "running the same command again is safe"
            )
