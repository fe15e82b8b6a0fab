"""The tables of Kafka messages whose commit is not confirmed, and of those to be read again."""

from collections.abc import Iterable

from collector.storage.checksums import checksum
from collector.storage.store import Store

TopicPartition = tuple[str, int]


class StagedBatches:
    def __init__(self, store: Store) -> None:
        self._store = store
        # This store's name in Kafka.
        self.owner: str = store.run("SELECT name FROM identity")[0][0]

    def bodies(self) -> list[bytes]:
        rows = self._store.run("SELECT body, checksum FROM staged")
        return [self._store.verified("a staged batch", b"", *row) for row in rows]

    def add(self, bodies: Iterable[tuple[TopicPartition, bytes]]) -> None:
        with self._store.transaction():
            rows = [(*partition, body, checksum(b"", body)) for partition, body in bodies]
            self._store.run_many("INSERT INTO staged VALUES (?, ?, ?, ?)", rows)

    def remove(self, partitions: Iterable[TopicPartition]) -> None:
        self._store.run_many("DELETE FROM staged WHERE topic = ? AND number = ?", partitions)


class InheritedMarks:
    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[tuple[TopicPartition, bytes]]:
        return [((topic, number), body) for topic, number, body in self._store.run("SELECT * FROM inherited")]

    def replace(self, bodies: Iterable[tuple[TopicPartition, bytes]]) -> None:
        """In the caller's transaction."""
        self._store.run("DELETE FROM inherited")
        rows = [(*partition, body) for partition, body in bodies]
        self._store.run_many("INSERT INTO inherited VALUES (?, ?, ?)", rows)
