"""Keeps the records that the backend rejected, with its reasons, until they are sent again.

Lines are appended to `rejected.jsonl`, which is sealed as `rejected.N.jsonl` when it is full or about to be
sent. Both happen under `rejected.lock`, so several processes may share a directory. Only the holder of
`resend.lock` changes a sealed file, and it replaces the file whole.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import filelock
import msgspec

from collector.storage.budget import DiskBudget
from collector.storage.database import rename
from otel_bridge.delivery.outbox import Rejected
from otel_bridge.delivery.record_file import append, private
from otel_bridge.errors import BridgeError
from otel_bridge.log import ThrottledLog

FILE_NAME = "rejected.jsonl"
UNPLACED_FOLDER = "unplaced"
_SEALED_NAME = re.compile(r"rejected\.([0-9]+)\.jsonl")
_LOCK_SECONDS = 10


class RejectedRecords:
    """Once their share of the disk is used, further records are dropped: what was kept stays."""

    def __init__(self, directory: Path, budget: DiskBudget, log: ThrottledLog) -> None:
        self.directory = directory
        self._budget = budget
        self._log = log

    def append(self, rejected: Sequence[Rejected]) -> int:
        """Returns how many could not be kept. The others are on disk."""
        if not rejected:
            return 0
        kept, cause = 0, "their share of max-disk is full; run otel-bridge resend, or raise max-disk"
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _lock(self.directory):
                for lines in self._fitting(rejected):
                    self._write(b"".join(lines))
                    kept += len(lines)
        except OSError as error:
            cause = str(error)
        if dropped := len(rejected) - kept:
            self._log.warn("rejected file", "cannot keep rejected records in %s: %s", self.directory, cause)
            self._log.tally("%d rejected records were dropped, and cannot be sent again", dropped)
        return dropped

    def _fitting(self, rejected: Sequence[Rejected]) -> Iterator[list[bytes]]:
        """The lines that there is room for, at most a file's worth at a time."""
        at = datetime.now(UTC).isoformat(timespec="seconds")
        free = self._budget.rejected - sum(kept_bytes(self.directory))
        lines: list[bytes] = []
        size = 0
        for _, record, code, message in rejected:
            entry = {"rejected_at": at, "code": code, "message": message, "record": msgspec.Raw(record)}
            line = msgspec.json.encode(entry) + b"\n"
            if len(line) > free:
                continue
            if lines and size + len(line) > self._budget.rejected_file:
                yield lines
                lines, size = [], 0
            lines.append(line)
            free, size = free - len(line), size + len(line)
        if lines:
            yield lines

    def _write(self, lines: bytes) -> None:
        file = self.directory / FILE_NAME
        if _size(file) + len(lines) > self._budget.rejected_file:
            _seal(self.directory)
        append(file, lines)


def kept_files(directory: Path) -> list[Path]:
    """Oldest first."""
    current = directory / FILE_NAME
    return [*_sealed(directory).values(), *([current] if current.exists() else [])]


def kept_bytes(directory: Path) -> tuple[int, int]:
    """Of rejected records and of unplaced traces, which have one share of the disk."""
    return sum(map(_size, kept_files(directory))), sum(map(_size, (directory / UNPLACED_FOLDER).glob("*")))


@contextmanager
def claim_files(directory: Path) -> Iterator[list[Path]]:
    """All that is kept so far, in files that nobody else changes until the block ends."""
    # Files that root made would be closed to the collector.
    if os.name == "posix" and not os.geteuid() and any(file.stat().st_uid for file in kept_files(directory)):
        raise BridgeError(f"run this as the user who owns the files in {directory}, not as root")
    claim = filelock.FileLock(directory / "resend.lock", mode=0o600)
    try:
        claim.acquire(blocking=False)
    except filelock.Timeout:
        raise BridgeError(f"another otel-bridge is sending the rejected records of {directory}") from None
    try:
        with _lock(directory):
            _seal(directory)
            files = list(_sealed(directory).values())
        yield files
    finally:
        claim.release()


def replace_lines(file: Path, lines: Sequence[bytes]) -> None:
    """A kill leaves the old lines or the new ones."""
    draft = file.with_name("rejected.tmp")
    if not lines:
        draft.unlink(missing_ok=True)
        file.unlink()
    else:
        write_privately(file, lines, draft)


def write_privately(file: Path, lines: Sequence[bytes], draft: Path) -> None:
    with open(draft, "wb", opener=private) as opened:
        opened.writelines(lines)
        opened.flush()
        os.fsync(opened.fileno())
    rename(draft, file)


def _lock(directory: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(directory / "rejected.lock", _LOCK_SECONDS, mode=0o600)


def _sealed(directory: Path) -> dict[int, Path]:
    matches = filter(None, map(_SEALED_NAME.fullmatch, os.listdir(directory)))
    return dict(sorted((int(match[1]), directory / match[0]) for match in matches))


def _seal(directory: Path) -> None:
    if _size(current := directory / FILE_NAME):
        current.replace(directory / f"rejected.{max(_sealed(directory), default=0) + 1}.jsonl")


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
