"""What a record must be, judged on its own. Keys that the format does not name are ignored."""

import base64
from collections.abc import Sequence
from hashlib import sha256

import msgspec
from msgspec import UNSET

from collector.local.refusals import RejectedItem
from otel_bridge.log import printable
from otel_bridge.records.kinds import Record, Step, StepOpen, TraceOpen, Value, read_record, started_ms
from otel_bridge.records.paths import ROOT

FORMAT_VERSIONS = (1, 2)
_DERIVED = ("attempt_grouping", "in_flight")
_OF_A_COMPLETION = ("duration_us", "status", "error_class", "continues_retry", "slots")
_FORBIDDEN: dict[type, tuple[str, ...]] = {
    TraceOpen: _DERIVED,
    StepOpen: ("format_version", *_DERIVED, *_OF_A_COMPLETION),
}
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def retained_bytes(record: Value) -> bytes:
    text = record.value
    try:
        return base64.b64decode(text, validate=True) if record.encoding == "base64" else text.encode()
    except ValueError:
        raise ValueError(f"`value` is not valid {record.encoding}") from None


def _checked(item: msgspec.Raw | bytes) -> Record:
    record, keys = read_record(item), _members(item)
    for key in _FORBIDDEN.get(type(record), ("format_version", *_DERIVED)):
        if key in keys:
            raise ValueError(f"a {record.__struct_config__.tag} record must omit `{key}`")
    if isinstance(record, TraceOpen):
        started_ms(record)
    if isinstance(record, Step | StepOpen) and (record.parent_name is UNSET) != (record.path == ROOT):
        raise ValueError("`parent_name` is omitted on the root step, and only there")
    if isinstance(record, Step) and (record.error_class is UNSET) == (record.status == "error"):
        raise ValueError("`error_class` is present when `status` is error, and only then")
    if isinstance(record, Value) and sha256(retained_bytes(record)).hexdigest() != record.content_id:
        raise ValueError("`content_id` is not the SHA-256 of the retained bytes")
    return record


def validate(items: Sequence[msgspec.Raw | bytes]) -> tuple[list[tuple[int, Record]], list[RejectedItem]]:
    """The valid records, each with its index in the request, and a rejection for every other."""
    valid: list[tuple[int, Record]] = []
    rejected = []
    for index, item in enumerate(items):
        try:
            record = _checked(item)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            rejected.append(RejectedItem(index, "invalid_record", printable(str(error))))
            continue
        if isinstance(record, TraceOpen) and record.format_version not in FORMAT_VERSIONS:
            message = f"format version {record.format_version} is not one of {list(FORMAT_VERSIONS)}"
            rejected.append(RejectedItem(index, "unsupported_format_version", message))
        else:
            valid.append((index, record))
    return valid, rejected
