"""Reads the span entry that starts a `logs` value. Another producer's values may hold anything."""

import msgspec


class _Entry(msgspec.Struct, gc=False):
    type: str
    service: str


class _Logs(msgspec.Struct, array_like=True, gc=False):
    first: _Entry


_decode_logs = msgspec.json.Decoder(_Logs).decode


def service_in(value: bytes) -> str | None:
    """The service that the value's span entry names, if it has one."""
    if not value.startswith(b"["):
        return None
    try:
        entry = _decode_logs(value).first
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return entry.service if entry.type == "span" else None
