"""Turns OTLP/JSON, in all the spellings that senders use, into protobuf.

protobuf's own JSON reader takes hex ids for base64, and fails a whole request for one odd value.
"""

import base64
import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from collector.otlp.requests import Signal, TooLarge, Undecodable
from otel_bridge.records.canonical import well_formed

MAX_NESTING = 30
# A time, kind, status or count that cannot be read is left unset, and kept in an attribute.
UNREADABLE = "otel_bridge.unreadable."
_TOO_DEEP = f"a value nests more than {MAX_NESTING} deep"
_ID_DIGITS = {"trace_id": 32, "span_id": 16, "parent_span_id": 16}
_OLD_NAMES = {
    "resource_spans": ("batches",),
    "scope_spans": ("instrumentationLibrarySpans", "instrumentation_library_spans"),
    "scope_logs": ("instrumentationLibraryLogs", "instrumentation_library_logs"),
    "scope": ("instrumentationLibrary", "instrumentation_library"),
}
_UNSIGNED_BITS = {
    FieldDescriptor.TYPE_FIXED64: 64,
    FieldDescriptor.TYPE_FIXED32: 32,
    FieldDescriptor.TYPE_UINT32: 32,
}
_HEX = re.compile(r"[0-9a-fA-F]+")
_DOUBLE = re.compile(r"NaN|-?(Infinity|\d+(\.\d+)?([eE][-+]?\d+)?)")
_VALUE_KINDS = {
    spelling: kind
    for kind in ("string", "bool", "int", "double", "bytes", "array", "kvlist")
    for spelling in (f"{kind}Value", f"{kind}_value")
}

Reader = Callable[[Any], Any]


def parse_body(body: bytes) -> Any:
    try:
        return _loaded(body.decode("utf-8-sig", errors="replace")) if body.strip() else {}
    except RecursionError:
        raise TooLarge(_TOO_DEEP) from None
    except ValueError as error:
        raise Undecodable(f"not JSON: {error}") from None


def _loaded(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError:
        raise
    except ValueError:
        # Python refuses to read an integer of thousands of digits. Past 64 bits we keep text anyway.
        return json.loads(text, strict=False, parse_int=lambda word: int(word) if len(word) < 100 else word)


def to_protobuf(signal: Signal, document: Any, *, pad_ids: bool = False) -> bytes:
    """`pad_ids` restores the leading zeros that some stores strip from hex ids."""
    try:
        members = _message_reader(signal.request.DESCRIPTOR, pad_ids)(document)
    except RecursionError:
        # A name or a key that is not text is written out again, however deep it is.
        raise TooLarge(_TOO_DEEP) from None
    body: bytes = signal.request(**members).SerializeToString()
    return body


@cache
def _message_reader(descriptor: Any, pad_ids: bool) -> Reader:
    if descriptor.name == "AnyValue":
        return any_value
    readers = {}
    for field in descriptor.fields:
        if reader := _field_reader(field, pad_ids):
            for spelling in (field.name, field.json_name, *_OLD_NAMES.get(field.name, ())):
                readers[spelling] = field.name, reader

    def read(members: Any) -> dict[str, Any]:
        if type(members) is not dict:
            raise Undecodable(f"not OTLP JSON: a {descriptor.name} must be an object")
        fields, unreadable = {}, {}
        for key, value in members.items():
            if (known := readers.get(key)) and value is not None and value != []:
                fields[known[0]] = found = known[1](value)
                # A status has no attributes of its own, so its span keeps it.
                if found is None or (key == "status" and None in found.values()):
                    unreadable[UNREADABLE + known[0]] = value
        if unreadable and "attributes" in readers:
            fields["attributes"] = fields.get("attributes", []) + pairs_of(unreadable)
        return fields

    return read


def _field_reader(field: Any, pad_ids: bool) -> Reader | None:
    if field.name == "attributes":
        return _pairs
    if field.name == "entity_refs":
        return None
    if field.type == FieldDescriptor.TYPE_MESSAGE:
        read = _message_reader(field.message_type, pad_ids)
        is_repeated = (
            field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
        )
        return (
            (lambda items: [read(item) for item in _listed(items, field.json_name)]) if is_repeated else read
        )
    if field.name in _ID_DIGITS:
        return lambda written: _id(written, _ID_DIGITS[field.name] if pad_ids else 0)
    if field.type == FieldDescriptor.TYPE_ENUM:
        numbers = {value.name: value.number for value in field.enum_type.values}
        numbers |= {name.rpartition("_")[2]: number for name, number in numbers.items()}
        return lambda written: numbers.get(str(written).upper(), _unsigned(written, 31))
    if field.type in _UNSIGNED_BITS:
        return lambda written: _unsigned(written, _UNSIGNED_BITS[field.type])
    return _text if field.type == FieldDescriptor.TYPE_STRING else None


def _listed(items: Any, name: str) -> list[Any]:
    if type(items) is not list:
        raise Undecodable(f"not OTLP JSON: {name} must be an array")
    return items


def _text(written: Any) -> str:
    return well_formed(written if type(written) is str else json.dumps(written, ensure_ascii=False))


def _integer(written: Any) -> int | None:
    if type(written) is int:
        return written
    if type(written) is str and written.isdecimal() and len(written) <= 20:
        return int(written)
    if type(written) in (str, float) and re.fullmatch(r"-?\d{1,25}(\.\d*)?([eE]\+?\d{1,2})?", str(written)):
        exact = Decimal(str(written))
        return int(exact) if exact == int(exact) else None
    # Some JavaScript exporters wrote 64 bits as two halves, of which the low one may be signed.
    if type(written) is dict and dict not in map(type, halves := (written.get("low"), written.get("high"))):
        low, high = map(_integer, halves)
        if low is not None and high is not None and -(2**31) <= low < 2**32:
            return high << 32 | low & 0xFFFFFFFF
    return None


def _unsigned(written: Any, bits: int) -> int | None:
    value = _integer(written)
    return value if value is not None and 0 <= value < 1 << bits else None


def _id(written: Any, digits: int) -> bytes:
    """An id that cannot be read comes out empty, and its span is reported as invalid."""
    if type(written) is str and _HEX.fullmatch(written):
        padded = written.zfill(digits)
        return b"" if len(padded) % 2 else bytes.fromhex(padded)
    return from_base64(written) or b""


def from_base64(written: Any) -> bytes | None:
    try:
        bare = written.rstrip("=")
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)
    except (ValueError, AttributeError):
        return None


def _pairs(written: Any, depth: int = 0) -> list[dict[str, Any]]:
    if type(written) is dict:
        return pairs_of(written, depth)
    return [
        {"key": _text(pair.get("key", "")), "value": any_value(pair.get("value"), depth)}
        for pair in _listed(written, "attributes")
        if type(pair) is dict
    ]


def any_value(written: Any, depth: int = 0) -> dict[str, Any]:
    """An AnyValue's fields. A value that does not fit its declared type is kept as what it is."""
    if depth > MAX_NESTING:
        raise TooLarge(_TOO_DEEP)
    if type(written) is not dict:
        return value_of(written, depth)
    for key, value in written.items():
        kind = _VALUE_KINDS.get(key)
        if kind is None or value is None:
            continue
        if kind == "int" and (integer := _integer(value)) is not None and -(2**63) <= integer < 2**63:
            return {"int_value": integer}
        # JavaScript and Go write a whole double below 1e21 as bare digits.
        if kind == "double" and type(value) in (int, str) and _DOUBLE.fullmatch(str(value)):
            return {"double_value": float(str(value))}
        if kind == "bytes" and (decoded := from_base64(value)) is not None:
            return {"bytes_value": decoded}
        if (
            kind in ("array", "kvlist")
            and type(value) is dict
            and type(items := value.get("values") or []) is list
        ):
            if kind == "kvlist":
                return {"kvlist_value": {"values": _pairs(items, depth + 1)}}
            return {"array_value": {"values": [any_value(item, depth + 1) for item in items]}}
        return value_of(value, depth)
    return {}


def value_of(value: Any, depth: int = 0) -> dict[str, Any]:
    """The AnyValue fields of a bare JSON value."""
    if depth > MAX_NESTING:
        raise TooLarge(_TOO_DEEP)
    if type(value) is str:
        return {"string_value": well_formed(value)}
    if type(value) is bool:
        return {"bool_value": value}
    if type(value) is int:
        return {"int_value": value} if -(2**63) <= value < 2**63 else {"string_value": str(value)}
    if type(value) is float:
        return {"double_value": value}
    if type(value) is list:
        return {"array_value": {"values": [value_of(item, depth + 1) for item in value]}}
    if type(value) is dict:
        return {"kvlist_value": {"values": pairs_of(value, depth + 1)}}
    return {}


def pairs_of(members: dict[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    return [{"key": well_formed(key), "value": value_of(value, depth)} for key, value in members.items()]
