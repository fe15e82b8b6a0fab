"""One run over files: read them all, hand out their graphs, and sum up."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from collector.conversion import Conversion
from collector.importers.files import Source
from collector.importers.reading import read_sources
from collector.migration.progress import progress_bar
from collector.migration.summary import log_summary
from otel_bridge.assembly.parcels import Parcel
from otel_bridge.notices import Notices, logger
from otel_bridge.settings import GraphSettings


class UntalliedNotices(Notices):
    """A run ends with its totals, so it needs no running counts."""

    def tally(self, message: str, number: int) -> None:
        pass


def run_over(
    sources: Sequence[Source],
    settings: GraphSettings,
    take: Callable[[list[Parcel]], None],
    *,
    prints: bool,
    finish: Callable[[], bool] = lambda: True,
) -> bool:
    """Returns whether all went well.

    `take` is given whole graphs, and `prints` says that it writes to standard output. `finish` is called
    after the last, and says whether every record got where it should.
    """
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(filter(None, sizes))
    with _exit_on_sigterm(), Conversion(settings, UntalliedNotices()) as conversion:
        with progress_bar("reading", total) as advance:
            faults = read_sources(sources, conversion, advance)
        saved = conversion.saved_records.count
        if saved and settings != GraphSettings():
            logger.warning("saved records are passed on unchanged: no filter or redaction applies to them")
        waiting = conversion.flush()["spans.waiting"]
        shares_terminal = prints and sys.stdout.isatty()
        with progress_bar("assembling", waiting or None, wanted=not shares_terminal) as advance:
            for parcels in conversion.parcels():
                take(parcels)
                before, waiting = waiting, conversion.store.books["spans.waiting"]
                advance(before - waiting)
            all_taken = finish()
        books = conversion.store.books
    if not (books["spans.received"] or books["logs.received"] or saved):
        if not faults:
            logger.error("the input holds no spans or records")
        return False
    log_summary(books, saved, faults, all_taken=all_taken)
    return all_taken and not (faults or books["spans.lost.untranslatable"])


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """The scratch store is large and not yet redacted, so it must not be left behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
