import argparse
import json

from collector.cli import file_run
from collector.cli.display.outline import outlines_of
from collector.cli.display.terminal import escape_what_stdout_cannot_show
from collector.cli.flags import Given
from otel_bridge.assembly.outbox_entries import OutboxEntry, lines_of
from otel_bridge.log import logger, printable
from otel_bridge.records.kinds import Step
from otel_bridge.statistics.records import attempt_of, slots_needed, weight_of
from otel_bridge.statistics.report import Report

SUMMARY = "Say what retries cost in stored traces, and which are pointless."
SETTINGS = file_run.SETTINGS


def add_operands(parser: argparse.ArgumentParser) -> None:
    file_run.add_operands(parser)
    parser.add_argument("--json", action="store_true", help="print every operation and finding, as JSON")


def run(given: Given) -> int:
    counting = _Counting(as_json=given.arguments.json)
    succeeded = file_run.run_over(file_run.Input(given), counting.take, prints=False)
    counting.print()
    return 0 if succeeded and not counting.faults else 1


class _Counting:
    def __init__(self, *, as_json: bool) -> None:
        self._report = Report()
        self._as_json = as_json
        self.faults = 0

    def take(self, entries: list[OutboxEntry]) -> None:
        outlines, faults = outlines_of(lines_of(entries))
        for fault in faults:
            self.faults += 1
            logger.error(
                "a record of %s is not counted: %s", printable(entries[0].graph_id), printable(fault)
            )
        for outline in outlines:
            tags = outline.opening.tags if outline.opening else {}
            completed = (record for record in outline.attempts.values() if isinstance(record, Step))
            attempts = [
                attempt_of(step, {name: outline.slot(step, name) for name in slots_needed(step)}, tags)
                for step in completed
            ]
            self._report.add(outline.id, attempts, weight_of(tags, attempts))

    def print(self) -> None:
        # It loads rich, which the other commands can do without.
        from collector.cli.display.report_table import print_report

        if self._report.findings.is_full:
            logger.warning(
                "too many operations and error classes were retried: findings cover only the first"
            )
        report = self._report.as_json()
        if self._as_json:
            print(json.dumps(report, indent=2), flush=True)
        elif report["operations"]:
            escape_what_stdout_cannot_show()
            print_report(report)
