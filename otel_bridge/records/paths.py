"""A path is hex: its parent's bytes and one ordinal of two bytes, big-endian, from 0."""

from collections.abc import Iterator

ORDINAL_DIGITS = 4
ROOT = "0000"


def child(parent: str, ordinal: int) -> str:
    return parent + ordinal.to_bytes(2).hex()


def lineage(path: str) -> Iterator[str]:
    """The path itself, and then those of its ancestors, nearest first."""
    return (path[:end] for end in range(len(path), 0, -ORDINAL_DIGITS))
