"""What a record must be, judged on its own.

The types are apart from those that the bridge writes, so that a fault in one shows against the other.
Keys that the format does not name are ignored; keys that it forbids are declared, to be refused.
"""

import base64
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from collector.local.refusals import Rejection
from otel_bridge.log import printable
from otel_bridge.records.kinds import MAX_TAG_CHARACTERS, MAX_TAGS
from otel_bridge.records.paths import ORDINAL_DIGITS, ROOT

FORMAT_VERSIONS = (1, 2)
MAX_PATH_ORDINALS = 1024

# A start and a duration must add up within SQLite's 64 bits.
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


class _Record(msgspec.Struct, tag_field="kind", kw_only=True, gc=False):
    trace_id: TraceId
    format_version: Any = UNSET
    attempt_grouping: Any = UNSET
    in_flight: Any = UNSET

    def _forbid(self, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) is not UNSET:
                raise ValueError(f"a {self.__struct_config__.tag} record must omit `{key}`")

    def __post_init__(self) -> None:
        self._forbid("format_version", "attempt_grouping", "in_flight")


class TraceOpen(_Record, tag="trace-open", kw_only=True):
    format_version: Count
    started_at: Timestamp
    tags: Tags = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._forbid("attempt_grouping", "in_flight")
        try:
            self.started_ms()
        except ValueError:
            raise ValueError("`started_at` is not a real date and time") from None

    def started_ms(self) -> int:
        return round(datetime.fromisoformat(self.started_at).timestamp() * 1000)


class _AttemptRecord(_Record, kw_only=True):
    path: HexPath
    attempt: Count
    name: Name
    started_us: Count
    parent_name: Name | UnsetType = UNSET
    declared_retryable: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.parent_name is UNSET) != (self.path == ROOT):
            raise ValueError("`parent_name` is omitted on the root step, and only there")


class StepOpen(_AttemptRecord, tag="step-open", kw_only=True):
    duration_us: Any = UNSET
    status: Any = UNSET
    error_class: Any = UNSET
    continues_retry: Any = UNSET
    slots: Any = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        self._forbid("duration_us", "status", "error_class", "continues_retry", "slots")


class Step(_AttemptRecord, tag="step", kw_only=True):
    duration_us: Count
    status: Literal["ok", "error"]
    error_class: str | UnsetType = UNSET
    continues_retry: bool = False
    slots: dict[Slot, Handle] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.error_class is UNSET) == (self.status == "error"):
            raise ValueError("`error_class` is present when `status` is error, and only then")


class Value(_Record, tag="value", kw_only=True):
    """A `json` value need not parse: it may have been cut anywhere, and only its handle says so."""

    content_id: ContentId
    encoding: Encoding
    value: str

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            retained = self.retained_bytes()
        except ValueError:
            raise ValueError(f"`value` is not valid {self.encoding}") from None
        if sha256(retained).hexdigest() != self.content_id:
            raise ValueError("`content_id` is not the SHA-256 of the retained bytes")

    def retained_bytes(self) -> bytes:
        if self.encoding == "base64":
            return base64.b64decode(self.value, validate=True)
        return self.value.encode()


class TraceClose(_Record, tag="trace-close", kw_only=True):
    records_lost: Count
    truncated: bool


Record = TraceOpen | StepOpen | Step | Value | TraceClose

_decode: "msgspec.json.Decoder[Record]" = msgspec.json.Decoder(Record)


def validate(items: Sequence[msgspec.Raw | bytes]) -> tuple[list[tuple[int, Record]], list[Rejection]]:
    """The valid records, each with its index in the request, and a rejection for every other."""
    valid: list[tuple[int, Record]] = []
    rejected = []
    for index, item in enumerate(items):
        try:
            record = _decode.decode(item)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            rejected.append(Rejection(index, "invalid_record", printable(str(error))))
            continue
        if isinstance(record, TraceOpen) and record.format_version not in FORMAT_VERSIONS:
            message = f"format version {record.format_version} is not one of {list(FORMAT_VERSIONS)}"
            rejected.append(Rejection(index, "unsupported_format_version", message))
        else:
            valid.append((index, record))
    return valid, rejected
