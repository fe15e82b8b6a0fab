"""SQLite checks the structure of its file, but not what the rows hold."""

from isal.isal_zlib import crc32


def checksum(owner: bytes, body: bytes) -> int:
    """`owner` says whose the body is, so that a change to that shows too."""
    return crc32(body, crc32(owner))


def is_intact(owner: bytes, body: bytes, stored: int | None) -> bool:
    return type(owner) is type(body) is bytes and (stored is None or stored == checksum(owner, body))
