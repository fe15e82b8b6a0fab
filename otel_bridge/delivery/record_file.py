"""A file of lines, such as the endpoint `file:PATH`, to which any number of processes may append."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def private(name: str, flags: int) -> int:
    """An opener that creates files for their owner alone."""
    return os.open(name, flags, 0o600)


def append(path: str | Path, lines: bytes) -> None:
    """Returns once they are on disk. If it raises, none of them is in the file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+b", buffering=0, opener=private) as file:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
        # A process that was killed may have left half a line, which must not spoil our first.
        file.seek(max((size := file.seek(0, os.SEEK_END)) - 1, 0))
        left = memoryview(lines if file.read(1) in b"\n" else b"\n" + lines)
        try:
            while left:
                left = left[file.write(left) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
