"""Divides a binary OTLP file into request bodies."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from collector.history.files import MAX_DOCUMENT, ZSTD_MAGIC
from collector.otlp.requests import Undecodable

_RESOURCE_TAG = b"\n"
# Any empty messages, a length, and the start of protobuf, JSON or zstd.
_LENGTH_PREFIXED = re.compile(rb"(\0{4})*[\0-\x08]...(\n|\{|%b)" % re.escape(ZSTD_MAGIC), re.DOTALL)


class Frame(NamedTuple):
    offset: int
    body: bytes


class BrokenFraming(Undecodable):
    """Nothing marks where the next message starts, so the file ends here."""

    def __init__(self, offset: int, reason: str) -> None:
        super().__init__(reason)
        self.offset = offset


def is_length_prefixed(head: bytes) -> bool:
    return _LENGTH_PREFIXED.match(head) is not None


def is_bare_protobuf(head: bytes) -> bool:
    # Text may start with a newline too, but never has the tag of a scope or of an attribute's value.
    return head.startswith(_RESOURCE_TAG) and b"\x12" in head


def length_prefixed(stream: BinaryIO) -> Iterator[Frame]:
    """What the Collector's file exporter writes: each request after its length, in four bytes."""
    offset = 0
    while prefix := stream.read(4):
        body = _exactly(stream, int.from_bytes(prefix) if len(prefix) == 4 else 1, offset)
        yield Frame(offset, body)
        offset += len(prefix) + len(body)


def resources(stream: BinaryIO) -> Iterator[Frame]:
    """Yields each resource as its own request, so a file of any size is read, up to any truncation."""
    offset = 0
    while header := stream.read(1):
        if header != _RESOURCE_TAG:
            raise BrokenFraming(offset, "not OTLP protobuf from here on")
        size = 0
        for shift in range(0, 70, 7):
            header += _exactly(stream, 1, offset)
            size |= (header[-1] & 0x7F) << shift
            if header[-1] < 0x80:
                break
        yield Frame(offset, header + _exactly(stream, size, offset))
        offset += len(header) + size


def _exactly(stream: BinaryIO, size: int, offset: int) -> bytes:
    if size > MAX_DOCUMENT:
        raise BrokenFraming(offset, f"a message claims over {MAX_DOCUMENT >> 20} MiB; the rest is not read")
    if len(body := stream.read(size)) < size:
        raise BrokenFraming(offset, "the file ends in the middle of a message")
    return body
