"""Keeps a data directory to its user: waiting spans are stored before they are redacted."""

import contextlib
import os
import re
import stat
from pathlib import Path

from otel_bridge.log import logger

_OUR_FILES = re.compile(
    r"(collector|records)\.(db|db-wal|lock|new|damaged|salvaged|db\.damaged-.+)"
    r"|(rejected|set-aside)(\.\d+)?\.jsonl|(rejected|resend)\.lock|rejected\.tmp|unplaced|tenants"
)


def make_private(directory: Path) -> None:
    """Creates the directory, or tightens one that was made for us or restored from a copy."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = set(os.listdir(directory)) - {"lost+found"}
    ours = set(filter(_OUR_FILES.fullmatch, names))
    for name in ours:
        if not (directory / name).is_symlink():
            _tighten(directory / name)
    # A directory with other uses, such as a home or /tmp, is not ours to close.
    if names == ours and not directory.stat().st_mode & stat.S_ISVTX:
        _tighten(directory)
    if os.name == "posix" and directory.stat().st_mode & stat.S_IWOTH:
        logger.warning("any user can write to %s: give data-dir a directory of its own", directory)


def _tighten(path: Path) -> None:
    # A volume may belong to another user, and be lent to us through its group.
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
