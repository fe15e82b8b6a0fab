"""The endpoint `file:PATH`, to which any number of processes may append."""

import os
import sys

if sys.platform != "win32":
    import fcntl


def append(path: str, lines: bytes) -> None:
    """Returns once they are on disk."""
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
        # A process that was killed may have left half a line, which must not spoil our first.
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        file.write(lines if file.read(1) in b"\n" else b"\n" + lines)
        file.flush()
        os.fsync(file.fileno())
