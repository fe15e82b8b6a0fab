"""Keeps the beginnings of messages that could not be taken, in two files of bounded size."""

import os
from collections.abc import Iterable

import msgspec

from collector.engine import Engine
from collector.kafka.batch import Batch

FILE_NAME = "set-aside.jsonl"
_MAX_FILE_BYTES = 8 << 20


def set_aside(engine: Engine, batches: Iterable[Batch]) -> None:
    """When the file is full it becomes `set-aside.1.jsonl`, in place of the one before."""
    file = engine.store.database.file.with_name(FILE_NAME)
    max_bytes = min(_MAX_FILE_BYTES, engine.store.max_disk // 64)
    try:
        for batch in batches:
            for fault in batch.faults:
                where = {"topic": batch.topic, "partition": batch.number, "offset": fault.offset}
                what = {"reason": fault.reason, "size_bytes": fault.size, "base64": fault.beginning}
                line = msgspec.json.encode(where | what) + b"\n"
                if file.exists() and file.stat().st_size + len(line) > max_bytes:
                    file.replace(file.with_suffix(".1.jsonl"))
                with open(file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as opened:
                    opened.write(line)
    except OSError as error:
        engine.notices.warn("set aside", "cannot set messages aside in %s: %s", file, error)
