"""Decides from the size of the store and of the disk whether there is room to take or place more."""

import shutil
from pathlib import Path

from collector.storage.store import Store

# Shares of `max_disk`. The rest is for the write-ahead log, the rejected records, and placing,
# whose records can outgrow the spans that they replace.
_REFUSE_FROM, _RESUME_BELOW, _PLACE_BELOW, _LEDGER = 0.72, 0.62, 0.78, 0.25
# Deleting delivered records needs a little free disk too.
_DISK_RESERVE = 32 << 20
_SPARE_PAGES_BYTES = 64 << 20
_ORDINARY_REQUEST_BYTES = 8 << 20

AT_BOUND = "the backlog has reached max-disk"
DISK_FULL = "the disk is full"


def usable_bound(directory: Path, max_disk: int) -> int:
    """`max_disk`, or the size of the volume if that is less."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    return min(max_disk, shutil.disk_usage(existing).total or max_disk)


class Room:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bound = store.max_disk
        # A commit is on disk twice for a while: in the write-ahead log, and in the file.
        self.largest_commit = store.max_disk // 16
        # However small the bound, an ordinary request is asked to wait rather than refused for good.
        self.largest_request = max(self.largest_commit, _ORDINARY_REQUEST_BYTES)
        self.used = 0
        self._reserve = min(_DISK_RESERVE, store.max_disk // 8)
        self._free = 0
        self.measure()

    def measure(self) -> None:
        database = self._store.database
        with self._store.locked():
            self.used = database.used_bytes()
        # Placing writes a trace's records before the room of its spans can be given back.
        for_placing = 2 * min(self._waiting_bytes, self._store.max_trace_bytes)
        self._free = shutil.disk_usage(database.file.parent).free - self._reserve - for_placing

    def lack(self, incoming: int, *, is_refusing: bool) -> str | None:
        """Why `incoming` more bytes cannot be taken; None if they can."""
        if self._free < 2 * incoming + (self.used // 16 if is_refusing else 0):
            return DISK_FULL
        limit = self._bound * (_RESUME_BELOW if is_refusing else _REFUSE_FROM)
        # With no backlog, waiting would free nothing.
        return AT_BOUND if self.used + incoming > limit and self.backlog_bytes else None

    @property
    def backlog_bytes(self) -> int:
        return self._waiting_bytes + self._store.books["bytes.outbox"]

    def needs_early_placing(self, lack: str | None) -> bool:
        """Whether `lack` is the doing of what waits, so that delivery alone cannot end it."""
        # A disk that something else has filled is no reason to split traces.
        is_ours = lack == AT_BOUND or (lack == DISK_FULL and self.used > self._reserve)
        return is_ours and self._waiting_bytes > 0 and self._outbox_is_small

    @property
    def allows_placing(self) -> bool:
        return (self.used < self._bound * _PLACE_BELOW and self._free > 0) or self._outbox_is_small

    @property
    def ledger_is_too_large(self) -> bool:
        return self._store.books["bytes.ledger"] > self._bound * _LEDGER

    def give_back(self) -> None:
        with self._store.locked():
            is_short = self._free < 2 * self.largest_commit
            # Shrinking rewrites the backlog that is left, so it waits until that is small.
            keep = 0 if is_short else max(min(_SPARE_PAGES_BYTES, self._bound // 16), 4 * self.backlog_bytes)
            self._store.database.give_space_back(keep)

    @property
    def _waiting_bytes(self) -> int:
        books = self._store.books
        return books["bytes.spans"] + books["bytes.logs"]

    @property
    def _outbox_is_small(self) -> bool:
        # Not "empty": a graph that the backend never takes would then stop everything.
        return self._store.books["bytes.outbox"] <= self.used // 16
