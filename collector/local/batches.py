"""Turns a request body into the JSON text of each record, without judging any of them."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence

import msgspec

from collector.local.refusals import Refusal

MAX_BODY_BYTES = 64 << 20
MAX_RECORDS = 100_000

# The fast splitter cannot stop early, so it is spared bodies that might hold millions of items.
_MAX_COMMAS_FOR_FAST_SPLIT = 20 * MAX_RECORDS
_split_fast = msgspec.json.Decoder(list[msgspec.Raw]).decode
_STRING_OR_PUNCTUATION = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])|(,)', re.DOTALL)


def too_large() -> Refusal:
    limits = f"{MAX_BODY_BYTES >> 20} MiB, after decompression, and {MAX_RECORDS} records"
    return Refusal(413, "request_too_large", f"a request holds at most {limits}")


def gunzip(body: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            plain = file.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "invalid_body", "the body is not valid gzip") from None
    if len(plain) > MAX_BODY_BYTES:
        raise too_large()
    return plain


def split(body: bytes) -> Sequence[msgspec.Raw | bytes]:
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    if body.count(b",") > _MAX_COMMAS_FOR_FAST_SPLIT:
        return _split_by_brackets(body)
    try:
        items = _split_fast(body)
    except (msgspec.DecodeError, RecursionError):
        # One lone surrogate, NaN or bottomless nesting stops a parser, but must cost only its record.
        return _split_by_brackets(body)
    if len(items) > MAX_RECORDS:
        raise too_large()
    return items


def _split_by_brackets(body: bytes) -> list[bytes]:
    not_an_array = Refusal(400, "invalid_body", "the body must be one JSON array of records")
    if not (body.startswith(b"[") and body.endswith(b"]")):
        raise not_an_array
    items: list[bytes] = []
    depth, start = 0, 1
    for mark in _STRING_OR_PUNCTUATION.finditer(body):
        opens, closes, comma = mark.groups()
        depth += bool(opens) - bool(closes)
        if depth == 0 or (comma and depth == 1):
            items.append(body[start : mark.start()].strip())
            start = mark.end()
            if len(items) > MAX_RECORDS:
                raise too_large()
        if depth == 0:
            break
    if depth or start != len(body) or not all(items):
        raise not_an_array
    return items
