"""How `max_disk` is divided."""

import os
import shutil
import sys
from pathlib import Path
from typing import Self

_MIB = 1 << 20


class DiskBudget:
    """Every size that follows from `max_disk`, in bytes."""

    def __init__(self, total: int) -> None:
        def share(fraction: float, at_most: int = total) -> int:
            return min(int(total * fraction), at_most)

        self.total = total

        # What the data directory holds. Together these stay below the total.
        self.database = share(0.78)  # Placing pauses here: records can outgrow the spans they replace.
        self.largest_commit = share(1 / 16)  # It is in the write-ahead log and the database at once.
        self.write_ahead_log = share(1 / 64, 32 * _MIB)  # Checkpointed at this size; cut back to twice it.
        self.rejected = share(0.08)  # All the files of rejected records and unplaced traces.
        self.unplaced = share(0.04)  # The most of that which unplaced traces take.
        self.rejected_file = share(0.01, 16 * _MIB)  # The size of each; `resend` copies one at a time.
        self.set_aside_file = share(1 / 64, 8 * _MIB)  # Each of two.

        # Sizes of the database at which requests are refused, and taken again.
        self.refuse_from = share(0.72)
        self.resume_below = share(0.62)

        # Bounds on parts of the database.
        self.ledgers = share(1 / 4)
        self.waiting_logs = share(1 / 4)
        self.spare_pages = share(1 / 16, 64 * _MIB)
        self.uncompressed_outbox = share(1 / 32)

        # Bounds on one transaction, which keep it within `largest_commit`.
        self.largest_trace = share(1 / 32, 64 * _MIB)  # A trace with this much waiting is placed as it is.
        self.placing_slice = share(1 / 64, 2 * _MIB)
        self.delivery_batch = share(1 / 32)
        self.unmeasured = share(1 / 4096, _MIB // 8)  # Admitted before the store is measured again.
        # However small the total, an ordinary request is asked to wait rather than refused for good.
        self.largest_request = max(self.largest_commit, 8 * _MIB)

        # Left free on the volume, since deleting rows needs space too.
        self.volume_reserve = share(1 / 8, 32 * _MIB)

    @classmethod
    def within_volume(cls, directory: Path, max_disk: int) -> Self:
        return cls(min(max_disk, volume_bytes(directory)))


def volume_bytes(directory: Path) -> int:
    # `Path.exists` raises below a folder that we may not enter, and an import may never need to.
    existing = next(filter(os.path.exists, (directory, *directory.absolute().parents)))
    return shutil.disk_usage(existing).total or sys.maxsize
