"""Prints the report: totals, the operations that retried, and the findings."""

import textwrap
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from rich.cells import cell_len

from collector.cli.display.terminal import duration, shown
from collector.history.summary import counted

_MOST_ROWS, _MOST_FINDINGS_OF_A_KIND = 20, 3
_NAME_CHARACTERS, _SERVICE_CHARACTERS, _FINDING_CHARACTERS = 50, 30, 4000
_PROSE_WIDTH = 100
_COUNT_HEADINGS = {
    "steps": "Steps",
    "attempts": "Attempts",
    "retried": "Retried",
    "recovered": "Recovered",
    "gave_up": "Gave up",
}


def print_report(report: dict[str, Any]) -> None:
    retried = [row for row in report["operations"] if row["retried"] or row["wasted_tokens"]]
    by_kind = groupby(report["findings"], itemgetter("kind"))
    findings = [finding for _, of_kind in by_kind for finding in islice(of_kind, _MOST_FINDINGS_OF_A_KIND)]
    parts = [_totals(report), _table(retried), *map(_finding, findings)]
    if more := len(report["findings"]) - len(findings):
        parts.append(iter([f"--json has {counted(more, 'more finding')}."]))
    print("\n\n".join(filter(None, map("\n".join, parts))), flush=True)


def _totals(report: dict[str, Any]) -> Iterator[str]:
    totals = report["totals"]
    yield (
        f"{counted(report['graphs'], 'graph')}, {counted(totals['steps'], 'step')}, "
        f"{counted(totals['attempts'], 'attempt')}, {totals['failed_attempts']:,} failed."
    )
    if totals["retried"]:
        tokens = totals["input_tokens"] + totals["output_tokens"]
        yield (
            f"{counted(totals['retried'], 'step')} retried: {totals['recovered']:,} recovered and "
            f"{totals['gave_up']:,} gave up. Retries wasted {duration(totals['wasted_us'])}"
            + (f" and {totals['wasted_tokens']:,} of {counted(tokens, 'token')}." if tokens else ".")
        )
    else:
        yield "No step was retried."
    if "estimated" in report:
        yield "These figures are estimates: a graph that sampling kept by chance counts for those it dropped."


def _table(operations: list[dict[str, Any]]) -> Iterator[str]:
    if not operations:
        return
    has_tokens = any(row["wasted_tokens"] for row in operations)
    rows = [["Service", "Operation", *_COUNT_HEADINGS.values(), "Time wasted", "Tokens wasted"]]
    for row in operations[:_MOST_ROWS]:
        names = shown(row["service"] or "-", _SERVICE_CHARACTERS), shown(row["name"], _NAME_CHARACTERS)
        counts = (f"{row[key]:,}" for key in _COUNT_HEADINGS)
        rows.append([*names, *counts, duration(row["wasted_us"]), f"{row['wasted_tokens']:,}"])
    if not has_tokens:
        rows = [cells[:-1] for cells in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        padded = [(cell, " " * (width - cell_len(cell))) for cell, width in zip(cells, widths, strict=True)]
        yield "  ".join([cell + pad for cell, pad in padded[:2]] + [pad + cell for cell, pad in padded[2:]])
    if (more := len(operations) - _MOST_ROWS) > 0:
        yield f"--json has {counted(more, 'more operation')}."


def _finding(finding: dict[str, Any]) -> Iterator[str]:
    text = shown(finding["text"], _FINDING_CHARACTERS)
    yield from textwrap.wrap(text, _PROSE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    yield "  See " + " ".join(map(shown, finding["examples"]))
