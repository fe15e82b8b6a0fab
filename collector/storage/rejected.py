"""Keeps the records that the backend rejected, with its reasons, in two files of bounded size."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from collector.storage.rotation import append_line
from otel_bridge.delivery.outbox import Rejected
from otel_bridge.log import ThrottledLog

FILE_NAME = "rejected.jsonl"


class RejectedFile:
    """Of a record that is larger than a whole file, only the reason and the size are kept."""

    def __init__(self, directory: Path, max_bytes: int, log: ThrottledLog) -> None:
        self._file = directory / FILE_NAME
        self._max_bytes = max_bytes
        self._log = log

    def append(self, rejected: Sequence[Rejected]) -> None:
        at = datetime.now(UTC).isoformat(timespec="seconds")
        try:
            for _, record, code, message in rejected:
                entry = {"rejected_at": at, "code": code, "message": message, "record": msgspec.Raw(record)}
                line = msgspec.json.encode(entry) + b"\n"
                if len(line) > self._max_bytes:
                    line = msgspec.json.encode(entry | {"record": None, "size_bytes": len(record)}) + b"\n"
                append_line(self._file, line, self._max_bytes)
        except OSError as error:
            self._log.warn("rejected file", "cannot keep rejected records in %s: %s", self._file, error)
