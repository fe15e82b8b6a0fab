"""Appends lines to a private file of bounded size."""

import os
from pathlib import Path


def append_line(file: Path, line: bytes, max_bytes: int) -> None:
    """A full `NAME.jsonl` becomes `NAME.1.jsonl`, in place of the one before."""
    if file.exists() and file.stat().st_size + len(line) > max_bytes:
        file.replace(file.with_suffix(".1.jsonl"))
    with open(file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as opened:
        opened.write(line)
