"""Turns a request body into the JSON text of each record, without validating any of them."""

import itertools

import msgspec

from collector.local.refusals import Refusal
from collector.network.compression import gunzip

MAX_BODY_BYTES = 64 << 20
MAX_RECORDS = 100_000


def too_large() -> Refusal:
    limits = f"{MAX_BODY_BYTES >> 20} MiB, after decompression, and {MAX_RECORDS} records"
    return Refusal(413, "request_too_large", f"a request holds at most {limits}")


def split(body: bytes, *, gzipped: bool) -> list[msgspec.Raw]:
    try:
        plain = gunzip(body, MAX_BODY_BYTES) if gzipped else body
        if plain is None:
            raise too_large()
        plain = plain.removeprefix(b"\xef\xbb\xbf")
        # Millions of tiny items would take gigabytes to list, so a body that may hold them is counted first.
        if plain.count(b",") > 20 * MAX_RECORDS:
            _check_count(plain)
        items = msgspec.json.decode(plain, type=list[msgspec.Raw])
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise Refusal(400, "invalid_body", f"expected one JSON array of records: {cause}") from None
    if len(items) > MAX_RECORDS:
        raise too_large()
    return items


def _check_count(body: bytes) -> None:
    numbers = itertools.count(1)

    class Counted(msgspec.Struct):
        def __post_init__(self) -> None:
            if next(numbers) > MAX_RECORDS:
                raise too_large()

    msgspec.json.decode(body, type=list[Counted])
