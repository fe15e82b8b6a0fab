"""Where state is kept, and how much of it."""

from dataclasses import dataclass
from pathlib import Path

import platformdirs

from otel_bridge.configuration import at_least, count, path, setting, size


@dataclass(frozen=True)
class DataSettings:
    data_dir: Path | None = setting(None, path, "where state is kept; by default the user's state folder")

    @property
    def directory(self) -> Path:
        return self.data_dir or platformdirs.user_state_path("otel-bridge")


@dataclass(frozen=True)
class StoreSettings:
    max_disk: int = setting("2GiB", at_least("1MiB", size), "the most that the backlog takes on disk")
    max_trace_spans: int = setting(200_000, count, "the most spans of one trace that may wait")
