"""Keeps the beginnings of messages that could not be taken, in two files of bounded size."""

from collections.abc import Iterable

import msgspec

from collector.kafka.batch import Batch
from collector.storage.rotation import append_line
from collector.storage.store import Store
from otel_bridge.log import ThrottledLog

FILE_NAME = "set-aside.jsonl"


def set_aside(batches: Iterable[Batch], store: Store, log: ThrottledLog) -> None:
    file = store.directory / FILE_NAME
    try:
        for batch in batches:
            for fault in batch.faults:
                where = {"topic": batch.topic, "partition": batch.number, "offset": fault.offset}
                what = {"reason": fault.reason, "size_bytes": fault.size, "base64": fault.beginning}
                append_line(file, msgspec.json.encode(where | what) + b"\n", store.budget.set_aside_file)
    except OSError as error:
        log.warn("set aside", "cannot set messages aside in %s: %s", file, error)
