import argparse
import json
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from collector.cli import file_run
from collector.cli.display.outline import outlines_of
from collector.cli.flags import Given
from collector.report import summing, works
from collector.report.comparing import changes, read_baseline
from collector.report.findings import EXAMPLES
from collector.report.graphs import CountedGraph, slots_needed
from collector.report.prices import PriceSettings
from collector.storage.spool import Spool
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.configuration import existing_file, one_of, setting
from otel_bridge.errors import SettingError
from otel_bridge.log import logger
from otel_bridge.records.kinds import Step
from otel_bridge.statistics.sums import FINDINGS, Example, Subject, Sums

_REGRESSION, _GATE_FAILED = "regression", 3


@dataclass(frozen=True)
class ReportSettings:
    sort: str = setting("time", one_of(*summing.SORTS), "rank operations by the time, tokens or cost wasted")
    baseline: Path | None = setting(None, existing_file, "an earlier report --json, to compare with")
    fail_on: tuple[str, ...] = setting(
        (),
        one_of(_REGRESSION, *FINDINGS),
        f"exit with 3 on a {_REGRESSION}, or on {', '.join(FINDINGS)}",
        many=True,
    )


SUMMARY = "Say what retries cost in stored traces, and what to do about it."
SETTINGS = (ReportSettings, PriceSettings, *file_run.SETTINGS)


def add_operands(parser: argparse.ArgumentParser) -> None:
    file_run.add_operands(parser)
    parser.add_argument("--json", action="store_true", help="print every operation and finding, as JSON")


def run(given: Given) -> int:
    from collector.cli.display.report_table import print_report  # The other commands can do without rich.

    settings = given.settings(ReportSettings)
    if _REGRESSION in settings.fail_on and not settings.baseline:
        raise SettingError("fail-on regression needs a baseline")
    baseline = read_baseline(settings.baseline) if settings.baseline else None
    with closing(Spool()) as pieces:
        counting = _Counting(given.settings(PriceSettings), pieces)
        succeeded = file_run.FileRun(given).pass_on(counting.take)
        report = counting.finish(settings.sort)
    found = {finding["kind"] for finding in report["findings"]}
    if baseline:
        report["changes"] = list(changes(baseline, report))
        found |= {_REGRESSION for change in report["changes"] if change["is_worse"]}
    if given.arguments.json:
        print(json.dumps(report, indent=2), flush=True)
    elif report["operations"]:
        print_report(report)
    if failing := sorted(found.intersection(settings.fail_on)):
        logger.error("failing on: %s", ", ".join(failing))
    return 1 if counting.faults or not succeeded else _GATE_FAILED if failing else 0


class _Counting:
    def __init__(self, prices: PriceSettings, pieces: Spool) -> None:
        self._prices, self._pieces = prices, pieces
        self._sums, self._known = Sums(), Counter[bool]()
        self._examples = defaultdict[Subject, list[Example]](list)
        self.faults = 0

    def take(self, entries: list[OutboxEntry]) -> None:
        outlines, faults = outlines_of(entries, "counted")
        self.faults += faults
        for outline in outlines:
            opening = outline.opening
            graph = CountedGraph(outline.id, opening.tags if opening else {}, outline.zero_ms, [])
            for step in outline.attempts.values():
                if isinstance(step, Step):
                    graph.add(
                        step, {name: outline.slot(step, name) for name in slots_needed(step)}, self._prices
                    )
            self._add(graph.sums())
            for work_id, piece in works.pieces_of(graph):
                self._pieces.add(work_id, msgspec.json.encode(piece))

    def finish(self, sort: str) -> dict[str, Any]:
        for _, pieces in self._pieces.groups(2, works.MOST_PIECES):
            for change in works.corrections([msgspec.json.decode(each, type=works.Piece) for each in pieces]):
                self._add(change)
        if self._known[False] >= summing.MAX_SUBJECTS:
            logger.warning(
                "too many operations and error classes were retried: findings cover only the first"
            )
        return summing.as_json(self._sums, self._examples.__getitem__, sort)

    def _add(self, sums: Sums) -> None:
        new = set(summing.admitted((subject for subject in sums if subject not in self._sums), self._known))
        self._sums.add(summing.bounded(sums, lambda subject: subject in new or subject in self._sums))
        for subject, example in sums.examples.items():
            if subject.kind in FINDINGS:
                best = {each.graph_id: each for each in sorted([example, *self._examples[subject]])}
                self._examples[subject] = sorted(best.values(), reverse=True)[:EXAMPLES]
