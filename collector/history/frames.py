"""Divides a binary OTLP file into request bodies, each with the number of bytes that it takes in the file."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from collector.history.files import MAX_DOCUMENT, ZSTD_MAGIC
from collector.otlp.requests import Undecodable

_RESOURCE_TAG = b"\n"
# Any empty messages, a length, and the start of protobuf, JSON or zstd.
_LENGTH_PREFIXED = re.compile(rb"(\0{4})*[\0-\x08]...(\n|\{|%b)" % re.escape(ZSTD_MAGIC), re.DOTALL)


def is_length_prefixed(head: bytes) -> bool:
    return _LENGTH_PREFIXED.match(head) is not None


def is_bare_protobuf(head: bytes) -> bool:
    # Text may start with a newline too, but never has the tag of a scope or of an attribute's value.
    return head.startswith(_RESOURCE_TAG) and b"\x12" in head


def length_prefixed(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """What the Collector's file exporter writes: each request after its length, in four bytes."""
    while prefix := stream.read(4):
        size = int.from_bytes(prefix + _exactly(stream, 4 - len(prefix)))
        yield 4 + size, _exactly(stream, size)


def resources(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yields each resource as its own request, so a file of any size is read, up to any truncation."""
    while header := stream.read(1):
        if header != _RESOURCE_TAG:
            raise Undecodable("not OTLP protobuf from here on")
        size = 0
        for shift in range(0, 70, 7):
            header += _exactly(stream, 1)
            size |= (header[-1] & 0x7F) << shift
            if header[-1] < 0x80:
                break
        yield len(header) + size, header + _exactly(stream, size)


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if size > MAX_DOCUMENT:
        raise Undecodable(f"a message claims over {MAX_DOCUMENT >> 20} MiB; the rest is not read")
    if len(body := stream.read(size)) < size:
        raise Undecodable("the file ends in the middle of a message")
    return body
