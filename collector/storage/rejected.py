"""Keeps the records that the backend rejected, with its reasons, in two files of bounded size."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from otel_bridge.delivery.outbox import Rejected
from otel_bridge.notices import Notices

FILE_NAME = "rejected.jsonl"
MAX_FILE_BYTES = 32 << 20


class RejectedFile:
    """When the file is full it becomes `rejected.1.jsonl`, in place of the one before.

    Of a record that is larger than a whole file, only the reason and the size are kept.
    """

    def __init__(self, directory: Path, max_bytes: int, notices: Notices) -> None:
        self._file = directory / FILE_NAME
        self._max_bytes = max_bytes
        self._notices = notices

    def append(self, rejected: Sequence[Rejected]) -> None:
        at = datetime.now(UTC).isoformat(timespec="seconds")
        try:
            for _, record, code, message in rejected:
                entry = {"rejected_at": at, "code": code, "message": message, "record": msgspec.Raw(record)}
                line = msgspec.json.encode(entry) + b"\n"
                if len(line) > self._max_bytes:
                    line = msgspec.json.encode(entry | {"record": None, "size_bytes": len(record)}) + b"\n"
                self._write(line)
        except OSError as error:
            self._notices.warn("rejected file", "cannot keep rejected records in %s: %s", self._file, error)

    def _write(self, line: bytes) -> None:
        if self._file.exists() and self._file.stat().st_size + len(line) > self._max_bytes:
            self._file.replace(self._file.with_suffix(".1.jsonl"))
        with open(self._file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line)
