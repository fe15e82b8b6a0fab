"""Decides from the size of the store and of the disk whether there is room to take or place more."""

import shutil

from collector.storage.store import Store

# Shares of `max_disk`. The rest is for the write-ahead log, the rejected records, and placing,
# whose records can outgrow the spans that they replace.
_REFUSE_FROM, _RESUME_BELOW, _PLACE_BELOW, _LEDGER = 0.75, 0.65, 0.85, 0.25
# Deleting delivered records needs a little free disk too.
_DISK_RESERVE = 32 << 20
_SPARE_PAGES_BYTES = 64 << 20

AT_BOUND = "the backlog has reached max-disk"
DISK_FULL = "the disk is full"


class Room:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bound = store.max_disk
        self.used = 0
        self._free = 0
        self.measure()

    def measure(self) -> None:
        database = self._store.database
        with self._store.locked():
            self.used = database.used_bytes()
        disk = shutil.disk_usage(database.file.parent)
        self._free = disk.free - min(_DISK_RESERVE, disk.total // 8)

    def lack(self, incoming: int, *, is_refusing: bool) -> str | None:
        """Why `incoming` more bytes cannot be taken; None if they can."""
        # They are written twice: to the write-ahead log, then to the file.
        if self._free < 2 * incoming + (self._bound // 1024 if is_refusing else 0):
            return DISK_FULL
        limit = self._bound * (_RESUME_BELOW if is_refusing else _REFUSE_FROM)
        # A request larger than the bound would otherwise be refused for ever.
        return AT_BOUND if self.used + incoming > limit and self.backlog_bytes else None

    @property
    def backlog_bytes(self) -> int:
        books = self._store.books
        return books["bytes.spans"] + books["bytes.logs"] + books["bytes.outbox"]

    @property
    def allows_placing(self) -> bool:
        is_roomy = self.used < self._bound * _PLACE_BELOW and self._free > 0
        return is_roomy or not self._store.books["bytes.outbox"]

    @property
    def ledger_is_too_large(self) -> bool:
        return self._store.books["bytes.ledger"] > self._bound * _LEDGER

    def give_back(self) -> None:
        with self._store.locked():
            keep = min(_SPARE_PAGES_BYTES, self._bound // 16) if self._free > _SPARE_PAGES_BYTES else 0
            self._store.database.give_space_back(keep)
