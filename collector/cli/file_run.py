"""One run over files: read them all, pass on their graphs, and log a summary."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from collector.cli.display.progress import progress_bar
from collector.history.conversion import Conversion
from collector.history.files import Source
from collector.history.reading import read_sources
from collector.history.summary import LogWithoutTallies, log_incomplete, log_summary
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.counters import Reason
from otel_bridge.log import logger
from otel_bridge.settings import GraphSettings


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file or folder of OTLP, Tempo, Jaeger, Zipkin or console output, or of saved records; "
        "- is standard input; all are assembled together",
    )


def run_over(
    sources: Sequence[Source],
    settings: GraphSettings,
    take: Callable[[list[OutboxEntry]], None],
    *,
    prints: bool,
    explains: bool = False,
    finish: Callable[[], bool] = lambda: True,
) -> bool:
    """Returns whether all went well.

    `take` is given whole graphs, and `prints` says that it writes to standard output. `finish` is called
    after the last, and says whether every record got where it should.
    """
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    with _exit_on_sigterm(), Conversion(settings, LogWithoutTallies(), explains=explains) as conversion:
        with progress_bar("reading", total) as advance:
            faults, incomplete = read_sources(sources, conversion, advance)
        saved = conversion.saved_records.count
        if saved and settings != GraphSettings():
            logger.warning("saved records are passed on unchanged: no filter or redaction applies to them")
        waiting = conversion.flush().spans.waiting
        shares_terminal = prints and sys.stdout.isatty()
        with progress_bar("assembling", waiting or None, wanted=not shares_terminal) as advance:
            for entries in conversion.entries():
                take(entries)
                before, waiting = waiting, conversion.store.counters.spans.waiting
                advance(before - waiting)
            all_taken = finish()
        counters = conversion.store.counters
    if not (counters.spans.received or counters.logs.received or saved):
        log_incomplete(incomplete)
        if not faults:
            logger.error("the input holds no spans or records")
        return False
    log_summary(counters, saved, faults, all_taken=all_taken and not incomplete)
    log_incomplete(incomplete)
    return all_taken and not (faults or incomplete or counters.spans.lost[Reason.UNTRANSLATABLE])


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Lets a progress bar give the terminal its cursor back."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
