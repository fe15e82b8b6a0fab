"""Keeps the beginnings of messages that could not be taken, in two files of bounded size."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from collector.kafka.batch import Batch
from collector.storage.store import Store
from otel_bridge.delivery.record_file import private
from otel_bridge.log import ThrottledLog

FILE_NAME = "set-aside.jsonl"


def set_aside(batches: Iterable[Batch], store: Store, log: ThrottledLog) -> None:
    file = store.directory / FILE_NAME
    try:
        for batch in batches:
            for fault in batch.faults:
                where = {"topic": batch.topic, "partition": batch.number, "offset": fault.offset}
                what = {"reason": fault.reason, "size_bytes": fault.size, "base64": fault.beginning}
                _append(file, msgspec.json.encode(where | what) + b"\n", store.budget.set_aside_file)
    except OSError as error:
        log.warn("set aside", "cannot set messages aside in %s: %s", file, error)


def _append(file: Path, line: bytes, max_bytes: int) -> None:
    if file.exists() and file.stat().st_size + len(line) > max_bytes:
        file.replace(file.with_suffix(".1.jsonl"))
    with open(file, "ab", opener=private) as opened:
        opened.write(line)
