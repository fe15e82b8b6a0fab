"""The five kinds of record. Fields are written in the order in which they are declared."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

import msgspec

FORMAT_VERSION = 2
STEP_CAP = 10_000
MAX_TAGS = 64
MAX_TAG_CHARACTERS = 256


class Handle(msgspec.Struct, gc=False):
    state: str
    content_id: str
    encoding: str
    size_bytes: int


class Record(msgspec.Struct, tag_field="kind", omit_defaults=True, gc=False):
    trace_id: str


class TraceOpen(Record, tag="trace-open"):
    format_version: int
    started_at: str
    tags: dict[str, str]


class StepOpen(Record, tag="step-open"):
    path: str
    attempt: int
    name: str
    started_us: int
    declared_retryable: bool
    parent_name: str | None = None


class Step(Record, tag="step"):
    path: str
    attempt: int
    name: str
    started_us: int
    duration_us: int
    status: str
    declared_retryable: bool
    continues_retry: bool
    slots: dict[str, Handle]
    parent_name: str | None = None
    error_class: str | None = None


class Value(Record, tag="value"):
    content_id: str
    encoding: str
    value: str | msgspec.Raw


class TraceClose(Record, tag="trace-close"):
    records_lost: int
    truncated: bool


_encoder = msgspec.json.Encoder()


@lru_cache(maxsize=64)
def _minute_text(minute: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(minutes=minute)).isoformat("T", "minutes")


def trace_open(graph_id: str, zero_ms: int, tags: Mapping[str, str]) -> TraceOpen:
    minute, ms = divmod(zero_ms, 60_000)
    started_at = f"{_minute_text(minute)}:{ms // 1000:02}.{ms % 1000:03}Z"
    kept = {key: value[:MAX_TAG_CHARACTERS] for key, value in sorted(tags.items())[:MAX_TAGS]}
    return TraceOpen(graph_id, FORMAT_VERSION, started_at, kept)


def as_line(record: Record) -> bytes:
    """A newline never occurs inside a record."""
    return _encoder.encode_lines((record,))
