"""One run over files and stores: read them, pass on their graphs, and log a summary."""

import argparse
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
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
_SECONDS_BETWEEN_LOG_LINES = 60

Take = Callable[[list[OutboxEntry]], None]


def add_operands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="INPUT",
        help="a store, as jaeger+URL, tempo+URL or zipkin+URL; or a file or folder of traces or of saved "
        "records, where - is standard input; all are assembled together",
    )


class FileRun:
    """Files are read whole before any of their traces is placed. A store's traces are placed as they come."""

    def __init__(self, given: Given, *, prints: bool = False, explains: bool = False) -> None:
        """Checks the settings, and that the files are there. `prints`: graphs go to standard output."""
        self._now = time.time_ns()
        self.graph_settings = given.settings(GraphSettings)
        self._selection = given.settings(SelectionSettings).at(self._now)
        self.source_settings = given.settings(SourceSettings)
        self._give_up_after = given.settings(ImportSettings).give_up_after
        files, self.stores = split_operands(given.arguments.files)
        self.files = find_sources(files)
        self._explains, self._has_bar = explains, not (prints and sys.stdout.isatty())
        self._progress = Progress(self._selection.since)
        self._faults = self._saved_records = 0
        self._marks_in_files: list[str] = []

    def pass_on(
        self, take: Take, finish: Callable[[], bool] = lambda: True, checkpoint: Checkpoint | None = None
    ) -> bool:
        """Gives `take` whole graphs, and returns whether all went well.

        `finish` is called after the last, and says whether every record got where it should.
        """
        # Lets a progress bar give the terminal its cursor back.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if checkpoint and (saved := checkpoint.load()):
            self._progress, self._selection = saved, replace(self._selection, since=saved.since)
        with self._new_conversion() as of_files:
            if self.files:
                self._read_files(of_files)
            walk = self._walk_stores(of_files, take, checkpoint) if self.stores else None
            all_taken = self._place_files(of_files, take, finish)
        if checkpoint and walk and not walk.stopped:
            checkpoint.remove()
        return self._summarize(walk, all_taken=all_taken)

    def _new_conversion(self) -> Conversion:
        return Conversion(self.graph_settings, LogWithoutTallies(), self._selection, explains=self._explains)

    def _read_files(self, conversion: Conversion) -> None:
        sizes = [file.size for file in self.files]
        total = None if None in sizes else sum(filter(None, sizes))
        with progress_bar("reading", total) as advance:
            self._faults, self._marks_in_files = read_sources(self.files, conversion, advance)
        conversion.flush()
        self._saved_records = conversion.saved_records.count
        if self._saved_records and (self.graph_settings != GraphSettings() or self._selection != EVERYTHING):
            logger.warning(
                "saved records are passed on unchanged: no filter or redaction applies to them, "
                "nor since, until or service"
            )
        if self._saved_records and self._explains:
            logger.warning(
                "saved records do not say why a call was no retry: give --why the spans themselves"
            )

    def _walk_stores(self, of_files: Conversion, take: Take, checkpoint: Checkpoint | None) -> Walk:
        totals, shown, logged_at = self._progress.totals, 0.0, time.monotonic()
        with ExitStack() as stack:
            apis = [store.open(self.source_settings, self._give_up_after) for store in self.stores]
            for api in apis:
                stack.callback(api.client.close)
            walk = Walk(apis, self._selection, self._now, self._progress.position)
            advance = stack.enter_context(progress_bar("searching", 1, wanted=self._has_bar))
            for batch in walk.batches():
                if of_files.has_any(
                    [trace_id for request in batch.requests for trace_id in request.by_trace]
                ):
                    # These are placed with the files, at the end. A later run must read them again.
                    checkpoint = None
                    for request in batch.requests:
                        of_files.add(request)
                elif batch.requests:
                    self._place_batch(batch, take)
                totals.note_incomplete(batch.incomplete)
                totals.fragments.update(batch.fragments)
                if checkpoint and walk.position != Bookmark():
                    checkpoint.save_once_delivered(self._progress)
                before, shown = shown, walk.share_done
                advance(shown - before)
                if time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
                    logged_at, traces = time.monotonic(), counted(totals.traces.read, "trace")
                    logger.info("%s so far, up to %s", traces, format_time(walk.reached))
        return walk

    def _place_batch(self, batch: TraceBatch, take: Take) -> None:
        with self._new_conversion() as conversion:
            for request in batch.requests:
                conversion.add(request)
            for entries in conversion.entries():
                take(entries)
            self._progress.totals.add(conversion)

    def _place_files(self, conversion: Conversion, take: Take, finish: Callable[[], bool]) -> bool:
        waiting = conversion.flush().spans.waiting
        with progress_bar("assembling", waiting or None, wanted=self._has_bar) as advance:
            for entries in conversion.entries():
                take(entries)
                before, waiting = waiting, conversion.store.counters.spans.waiting
                advance(before - waiting)
            self._progress.totals.add(conversion)
            return finish()

    def _summarize(self, walk: Walk | None, *, all_taken: bool) -> bool:
        totals = self._progress.totals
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
        for name in self.graph_settings.named_rules() if counters.spans.received else ():
            if not counters.matched_rules[name]:
                logger.warning("%s matched no span", name)
        is_selected = self._saved_records or totals.traces.not_selected < max(totals.traces.read, 1)
        if not (has_input or self._faults or (walk and walk.stopped)):
            logger.error("the searches found no traces" if walk else "the input holds no spans or records")
        elif not is_selected:
            logger.error("since, until and service select none of the traces")
        is_sound = not (self._faults or totals.incomplete or counters.spans.lost.total())
        return bool(has_input and is_selected and all_taken and is_sound)
