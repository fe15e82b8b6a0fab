"""Where an import from stores has come to, so that the same command can go on from there."""

import hashlib
import os
from pathlib import Path

import msgspec

from collector.history.live_graphs import Delivered, GuardedSender
from collector.history.stores.walk import Bookmark
from collector.history.summary import Totals
from otel_bridge.log import logger

_FORMAT = 1


class Progress(msgspec.Struct):
    """It is stored."""

    # As the first run saw it: an age means a later time in each run.
    since: int | None
    position: Bookmark = msgspec.field(default_factory=Bookmark)
    totals: Totals = msgspec.field(default_factory=Totals)


class _Saved(msgspec.Struct):
    progress: msgspec.Raw
    delivered: Delivered


class Checkpoint:
    """One file, named after `identity`: all that decides which traces are read, and where they go."""

    def __init__(self, directory: Path, identity: object, sender: GuardedSender) -> None:
        written = msgspec.json.encode([_FORMAT, identity], enc_hook=_as_text)
        # Before 3.14, Python ended a glob's pattern in another way.
        forms = written, written.replace(rb')\\z"', rb')\\Z"')
        files = [directory / "imports" / f"{hashlib.sha256(form).hexdigest()[:24]}.json" for form in forms]
        self.file = next(filter(os.path.exists, files), files[0])
        self._sender = sender
        self._can_write = True

    def load(self) -> Progress | None:
        if not os.path.exists(self.file):
            return None
        try:
            saved = msgspec.json.decode(self.file.read_bytes(), type=_Saved)
            progress = msgspec.json.decode(saved.progress, type=Progress)
        except (OSError, msgspec.DecodeError) as error:
            logger.warning("cannot read %s, so the import starts over: %s", self.file, error)
            return None
        self._sender.total = saved.delivered
        logger.info("going on where an earlier run stopped; to start over, delete %s", self.file)
        return progress

    def save_once_delivered(self, progress: Progress) -> None:
        snapshot = msgspec.Raw(msgspec.json.encode(progress))
        self._sender.mark(lambda: self._write(snapshot))

    def remove(self) -> None:
        if os.path.exists(self.file):
            self.file.unlink(missing_ok=True)

    def say_if_kept(self) -> None:
        if os.path.exists(self.file):
            logger.warning("the import is not finished; the same command goes on from here")

    def _write(self, progress: msgspec.Raw) -> None:
        if not self._can_write:
            return
        # No fsync: after a power cut, a file that is old or unreadable only repeats work.
        unfinished = self.file.with_suffix(".new")
        try:
            self.file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.parent.mkdir(mode=0o700, exist_ok=True)
            unfinished.write_bytes(msgspec.json.encode(_Saved(progress, self._sender.total)))
            unfinished.replace(self.file)
        except OSError as error:
            self._can_write = False
            logger.warning("cannot save progress, so a stopped import will repeat its work: %s", error)


def _as_text(value: object) -> str:
    """A pattern's own text is cut at 200 characters."""
    return str(getattr(value, "pattern", value))
