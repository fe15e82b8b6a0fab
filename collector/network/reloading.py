"""A value that is made from files, and made again when they change."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from otel_bridge.errors import SettingError
from otel_bridge.log import logger

Value = TypeVar("Value")


class Reloading(Generic[Value]):
    """`load` raises `SettingError`. Any thread may read `value`, and one may call `refresh`."""

    def __init__(self, name: str, files: Sequence[Path], load: Callable[[], Value]) -> None:
        self._name = name
        self._files = files
        self._load = load
        self._seen = self._tried = self._contents()
        self.value = load()

    def refresh(self, *, at_once: bool = False) -> None:
        """Takes a change at the second call that sees it, since the first may meet a file half written."""
        before, self._seen = self._seen, self._contents()
        if not self._files or not (at_once or before == self._seen != self._tried):
            return
        try:
            value = self._load()
        except SettingError as error:
            logger.warning("kept the previous %s: %s", self._name, error)
        else:
            if self._contents() != self._seen:
                return
            self.value = value
            logger.info("reloaded the %s", self._name)
        self._tried = self._seen

    def _contents(self) -> list[bytes] | None:
        # Contents, because a time stamp misses a swapped link or two writes in one tick.
        try:
            return [file.read_bytes() for file in self._files]
        except OSError:
            return None  # `load` says why.
