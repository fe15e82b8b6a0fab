"""How long spans wait for a missing parent, and log records for their span."""

import msgspec

from otel_bridge.assembly.waiting import Waiting
from otel_bridge.settings import WaitSettings
from otel_bridge.spans import LogRecord

# Each arrival restarts a wait, but nothing waits longer than this many times its setting.
MAX_WAIT_FACTOR = 6


class Deadline(msgspec.Struct, array_like=True, frozen=True):
    """After `silence` with no arrival, and at `latest` in any case. It is stored."""

    silence: float
    latest: float

    def at(self, last_arrival: float) -> float:
        return min(last_arrival + self.silence, self.latest)

    def earliest(self, other: "Deadline | None") -> "Deadline":
        other = other or self
        return Deadline(min(self.silence, other.silence), min(self.latest, other.latest))


def of_orphans(waiting: Waiting, waits: WaitSettings, *, in_process: bool) -> Deadline:
    if not (orphans := waiting.orphans()):
        wait = 0.0 if in_process else waits.settle  # Only cycles are left, and no parent is missing.
    elif not in_process and all(orphan.parent_is_remote for orphan in orphans):
        wait = waits.orphan_wait
    else:
        wait = waits.max_wait
    return Deadline(wait, min(span.arrived for span in waiting.spans.values()) + MAX_WAIT_FACTOR * wait)


def of_logs(first: LogRecord, waits: WaitSettings, *, span_is_running: bool) -> Deadline:
    """Log records wait for their span as its children would, and longer if it is known to run."""
    wait = max(waits.max_wait, waits.remember if span_is_running else 0)
    return Deadline(wait, first.arrived + MAX_WAIT_FACTOR * wait)
