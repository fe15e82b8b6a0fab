"""The five kinds of record. Fields are written in the order in which they are declared."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from otel_bridge.records.canonical import well_formed
from otel_bridge.records.paths import ORDINAL_DIGITS, ROOT

FORMAT_VERSION = 2
STEP_CAP = 10_000
MAX_PATH_ORDINALS = 1024
MAX_TAGS = 64
MAX_TAG_CHARACTERS = 256
UNNAMED = "(unnamed)"
_MAX_NAME_CHARACTERS = 1024


# The bounds are checked when a record is read. A start and a duration must add up within 64 bits.
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Name = Annotated[str, Meta(min_length=1)]
TraceId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
ContentId = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
HexPath = Annotated[
    str,
    Meta(pattern=rf"^{ROOT}([0-9a-f]{{{ORDINAL_DIGITS}}})*\Z", max_length=MAX_PATH_ORDINALS * ORDINAL_DIGITS),
]
Timestamp = Annotated[str, Meta(pattern=r"(?a)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\Z")]
Tags = Annotated[dict[str, Annotated[str, Meta(max_length=MAX_TAG_CHARACTERS)]], Meta(max_length=MAX_TAGS)]
Encoding = Literal["json", "text", "base64"]
Slot = Literal["input", "output", "error", "logs"]


class Handle(msgspec.Struct, gc=False):
    state: Literal["present", "truncated"]
    content_id: ContentId
    encoding: Encoding
    size_bytes: Count


class _Record(msgspec.Struct, tag_field="kind", gc=False):
    trace_id: TraceId


class TraceOpen(_Record, tag="trace-open"):
    format_version: Count
    started_at: Timestamp
    tags: Tags = {}


class _AttemptRecord(_Record):
    path: HexPath
    attempt: Count
    name: Name
    started_us: Count


class StepOpen(_AttemptRecord, tag="step-open"):
    declared_retryable: bool = False
    parent_name: Name | UnsetType = UNSET


class Step(_AttemptRecord, tag="step"):
    duration_us: Count
    status: Literal["ok", "error"]
    declared_retryable: bool = False
    continues_retry: bool = False
    slots: dict[Slot, Handle] = {}
    parent_name: Name | UnsetType = UNSET
    error_class: str | UnsetType = UNSET


class Value(_Record, tag="value"):
    """A `json` value need not parse: it may have been cut anywhere, and only its handle says so."""

    content_id: ContentId
    encoding: Encoding
    value: str


class TraceClose(_Record, tag="trace-close"):
    records_lost: Count
    truncated: bool


Record = TraceOpen | StepOpen | Step | Value | TraceClose

read_record: Callable[[bytes | msgspec.Raw], Record] = msgspec.json.Decoder(Record).decode
# One record a line. A newline never occurs inside a record.
as_lines = msgspec.json.Encoder().encode_lines


@lru_cache(maxsize=64)
def _minute_text(minute: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(minutes=minute)).isoformat("T", "minutes")


def trace_open(graph_id: str, zero_ms: int, tags: Mapping[str, str]) -> TraceOpen:
    minute, ms = divmod(zero_ms, 60_000)
    started_at = f"{_minute_text(minute)}:{ms // 1000:02}.{ms % 1000:03}Z"
    kept = {key: value[:MAX_TAG_CHARACTERS] for key, value in sorted(tags.items())[:MAX_TAGS]}
    return TraceOpen(graph_id, FORMAT_VERSION, started_at, kept)


def step_name(name: str) -> str:
    name = well_formed(name) if name.strip() else UNNAMED
    return name if len(name) <= _MAX_NAME_CHARACTERS else name[: _MAX_NAME_CHARACTERS - 1] + "…"


def started_ms(record: TraceOpen) -> int:
    try:
        return round(datetime.fromisoformat(record.started_at).timestamp() * 1000)
    except ValueError:
        raise ValueError("`started_at` is not a real date and time") from None
