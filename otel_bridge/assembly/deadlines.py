"""How long spans wait for a missing parent, and log records for their span."""

from otel_bridge.assembly.ledger import Deadline
from otel_bridge.assembly.waiting import Waiting
from otel_bridge.settings import WaitSettings
from otel_bridge.spans import LogRecord

# Each arrival restarts a wait, but nothing waits longer than this many times its setting.
MAX_WAIT_FACTOR = 6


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
