"""One run over files and stores: read them, pass on their graphs, and log a summary."""

import argparse
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from collector.cli.display.progress import progress_bar
from collector.cli.flags import Given
from collector.history.checkpoint import Checkpoint, Progress
from collector.history.conversion import Conversion
from collector.history.files import find_sources
from collector.history.reading import read_sources
from collector.history.selection import EVERYTHING, SelectionSettings, format_time
from collector.history.sending import ImportSettings
from collector.history.stores.operands import SourceSettings, split_operands
from collector.history.stores.walk import Bookmark, TraceBatch, Walk, describe
from collector.history.summary import LogWithoutTallies, log_summary
from collector.wording import counted
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.log import logger
from otel_bridge.settings import GraphSettings

SETTINGS = (SelectionSettings, SourceSettings, ImportSettings, GraphSettings)
_BAR_STEPS = 1_000_000
_SECONDS_BETWEEN_LOG_LINES = 60


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="INPUT",
        help="a store, as jaeger+URL, tempo+URL or zipkin+URL; or a file or folder of traces or of saved "
        "records, where - is standard input; all are assembled together",
    )


class Input:
    """What a command was given to read. Making one checks the settings, and that the files are there."""

    def __init__(self, given: Given) -> None:
        self.now = time.time_ns()
        self.graph_settings = given.settings(GraphSettings)
        self.selection = given.settings(SelectionSettings).at(self.now)
        self.source_settings = given.settings(SourceSettings)
        self.give_up_after = given.settings(ImportSettings).give_up_after
        files, self.stores = split_operands(given.arguments.files)
        self.files = find_sources(files)


def run_over(
    source: Input,
    take: Callable[[list[OutboxEntry]], None],
    *,
    prints: bool,
    explains: bool = False,
    finish: Callable[[], bool] = lambda: True,
    checkpoint: Checkpoint | None = None,
) -> bool:
    """Returns whether all went well.

    `take` is given whole graphs, and `prints` says that it writes to standard output. `finish` is called
    after the last, and says whether every record got where it should.
    """
    run = _Run(source, take, checkpoint, explains=explains, has_bar=not (prints and sys.stdout.isatty()))
    with _exit_on_sigterm(), run.new_conversion() as of_files:
        run.read_files(of_files)
        if source.stores:
            run.walk_stores(of_files)
        all_taken = run.place_files(of_files, finish)
    if checkpoint and run.walk and not run.walk.stopped:
        checkpoint.remove()
    return run.summarize(all_taken=all_taken)


class _Run:
    """Files are read whole before any of their traces is placed. A store's traces are placed as they come."""

    def __init__(
        self,
        source: Input,
        take: Callable[[list[OutboxEntry]], None],
        checkpoint: Checkpoint | None,
        *,
        explains: bool,
        has_bar: bool,
    ) -> None:
        self._source, self._take, self._checkpoint = source, take, checkpoint
        self._explains, self._has_bar = explains, has_bar
        self._progress = (checkpoint and checkpoint.load()) or Progress(source.selection.since)
        self._selection = replace(source.selection, since=self._progress.since)
        self._faults = self._saved_records = 0
        self._marks_in_files: list[str] = []
        self.walk: Walk | None = None

    def new_conversion(self) -> Conversion:
        settings = self._source.graph_settings
        return Conversion(settings, LogWithoutTallies(), self._selection, explains=self._explains)

    def read_files(self, conversion: Conversion) -> None:
        if not self._source.files:
            return
        sizes = [file.size for file in self._source.files]
        total = None if None in sizes else sum(filter(None, sizes))
        with progress_bar("reading", total) as advance:
            self._faults, self._marks_in_files = read_sources(self._source.files, conversion, advance)
        conversion.flush()
        self._saved_records = conversion.saved_records.count
        has_rules = self._source.graph_settings != GraphSettings() or self._selection != EVERYTHING
        if self._saved_records and has_rules:
            logger.warning(
                "saved records are passed on unchanged: no filter or redaction applies to them, "
                "nor since, until or service"
            )

    def walk_stores(self, of_files: Conversion) -> None:
        source, shown, logged_at = self._source, 0, time.monotonic()
        with ExitStack() as stack:
            apis = [store.open(source.source_settings, source.give_up_after) for store in source.stores]
            for api in apis:
                stack.enter_context(closing(api.client))
            self.walk = walk = Walk(apis, self._selection, source.now, self._progress.position)
            advance = stack.enter_context(progress_bar("searching", _BAR_STEPS, wanted=self._has_bar))
            for batch in walk.batches():
                self._place_batch(batch, of_files)
                before, shown = shown, round(walk.share_done * _BAR_STEPS)
                advance(shown - before)
                if time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
                    logged_at, traces = time.monotonic(), counted(self._progress.totals.traces.read, "trace")
                    logger.info("%s so far, up to %s", traces, format_time(walk.reached))

    def _place_batch(self, batch: TraceBatch, of_files: Conversion) -> None:
        trace_ids = [trace_id for request in batch.requests for trace_id in request.by_trace]
        if of_files.has_any(trace_ids):
            # These are placed with the files, at the end. A later run must read them again.
            self._checkpoint = None
            for request in batch.requests:
                of_files.add(request)
        elif batch.requests:
            with self.new_conversion() as conversion:
                for request in batch.requests:
                    conversion.add(request)
                for entries in conversion.entries():
                    self._take(entries)
                self._progress.totals.add(conversion)
        self._progress.totals.note_incomplete(batch.incomplete)
        self._progress.totals.fragments.update(batch.fragments)
        if self._checkpoint and self._progress.position != Bookmark():
            self._checkpoint.save_once_delivered(self._progress)

    def place_files(self, conversion: Conversion, finish: Callable[[], bool]) -> bool:
        waiting = conversion.flush().spans.waiting
        with progress_bar("assembling", waiting or None, wanted=self._has_bar) as advance:
            for entries in conversion.entries():
                self._take(entries)
                before, waiting = waiting, conversion.store.counters.spans.waiting
                advance(before - waiting)
            self._progress.totals.add(conversion)
            return finish()

    def summarize(self, *, all_taken: bool) -> bool:
        totals, walk = self._progress.totals, self.walk
        totals.note_incomplete([*self._marks_in_files, *(walk.last_doubts() if walk else ())])
        counters = totals.counters
        for name, window in walk.ranges() if walk else ():
            if window.width:
                logger.info("searched %s %s", name, describe(window))
        has_input = counters.spans.received or counters.logs.received or self._saved_records
        if has_input:
            claim = "nothing lost of what the searches showed" if walk else "nothing lost"
            log_summary(totals, self._saved_records, self._faults, claim if all_taken else "")
        totals.log_incomplete()
        for name in self._source.graph_settings.named_rules() if counters.spans.received else ():
            if not counters.matched_rules[name]:
                logger.warning("%s matched no span", name)
        is_selected = self._saved_records or totals.traces.not_selected < max(totals.traces.read, 1)
        if not (has_input or self._faults or (walk and walk.stopped)):
            logger.error("the searches found no traces" if walk else "the input holds no spans or records")
        elif not is_selected:
            logger.error("since, until and service select none of the traces")
        is_sound = not (self._faults or totals.incomplete or counters.spans.lost.total())
        return bool(has_input and is_selected and all_taken and is_sound)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Lets a progress bar give the terminal its cursor back."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
