"""Which Kafka messages the backend has not answered for.

A message is listed from its admission until its trace has nothing due and nothing in the outbox. Traces
are released whole, so that reading the listed messages again gives whole graphs.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from collector.storage.staged import TopicPartition
from collector.storage.store import Store

# A trace that never ends lets go of the messages that are this much older than its latest, once delivered.
_LONG_TRACE_SECONDS = 3600

_RELEASE = f"""
    DELETE FROM undelivered
    WHERE trace = :trace AND NOT EXISTS (SELECT 1 FROM trace_entries WHERE trace = :trace)
    AND arrived < coalesce((
        SELECT min(last_arrival - {_LONG_TRACE_SECONDS}, coalesce((
            SELECT min(arrived) FROM chunks WHERE id IN (
                SELECT min(id) FROM chunks WHERE trace = :trace AND is_indexed = 0
                UNION ALL SELECT min(id) FROM chunks WHERE trace = :trace AND is_indexed = 1
            )
        ), last_arrival))
        FROM traces WHERE id = :trace AND due IS NOT NULL
    ), 9e999)"""
# They last as long as the connection, so a store that never read Kafka does not pay for them.
_TRIGGERS = (
    """CREATE TEMP TRIGGER IF NOT EXISTS answered AFTER DELETE ON outbox
       BEGIN DELETE FROM trace_entries WHERE entry = old.id; END""",
    f"""CREATE TEMP TRIGGER IF NOT EXISTS released AFTER DELETE ON trace_entries
        BEGIN {_RELEASE.replace(":trace", "old.trace")}; END""",
)


class UndeliveredRow(NamedTuple):
    """A row of `undelivered`."""

    topic: str
    number: int
    offset: int
    trace: int
    arrived: float
    written: float


class Undelivered:
    """Methods that write belong in a transaction."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.is_tracking = False
        # Even with no Kafka settings, or what is delivered now would stay listed.
        if store.run("SELECT 1 FROM undelivered UNION ALL SELECT 1 FROM trace_entries LIMIT 1"):
            self.track()

    def track(self) -> None:
        for trigger in () if self.is_tracking else _TRIGGERS:
            self._store.run(trigger)
        self.is_tracking = True

    def add(self, messages: Iterable[UndeliveredRow]) -> None:
        self._store.run_many("REPLACE INTO undelivered VALUES (?, ?, ?, ?, ?, ?)", messages)

    def placed(self, traces: Sequence[tuple[int, int]]) -> None:
        """Takes each trace's id and number of entries, just after those joined the outbox in that order."""
        owners = [trace for trace, entries in traces for _ in range(entries)]
        first = (self._store.run("SELECT max(id) FROM outbox")[0][0] or 0) - len(owners) + 1
        self._store.run_many("REPLACE INTO trace_entries VALUES (?, ?)", enumerate(owners, first))
        without_entries = [(trace,) for trace, entries in traces if not entries]
        self._store.run_many(_RELEASE.replace(":trace", "?1"), without_entries)

    def partitions(self) -> list[TopicPartition]:
        return self._store.run("SELECT DISTINCT topic, number FROM undelivered")

    def oldest(self, partition: TopicPartition, limit: int) -> list[tuple[int, float]]:
        """Offsets in order, each with the time at which it was written."""
        query = """SELECT offset, written FROM undelivered WHERE topic = ? AND number = ?
                   ORDER BY offset LIMIT ?"""
        return self._store.run(query, *partition, limit)

    def last_offset(self, partition: TopicPartition) -> int:
        query = "SELECT max(offset) FROM undelivered WHERE topic = ? AND number = ?"
        return self._store.run(query, *partition)[0][0] or 0
