"""Prints the report: totals, the operations that retried, what has changed, and the findings."""

import textwrap
from collections.abc import Callable, Iterator
from heapq import nlargest
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from rich.cells import cell_len

from collector.cli.display.terminal import shown
from collector.report.summing import SORTS
from collector.wording import counted, dollars, duration

_MOST_ROWS, _MOST_OF_A_KIND = 20, 3
_NAME_CHARACTERS, _SERVICE_CHARACTERS, _FINDING_CHARACTERS = 60, 30, 4000
_PROSE_WIDTH = 100
_NUMBER = "{:,}".format
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "steps": ("Steps", _NUMBER),
    "attempts": ("Attempts", _NUMBER),
    "retried": ("Retried", _NUMBER),
    "recovered": ("Recovered", _NUMBER),
    "gave_up": ("Gave up", _NUMBER),
    "pending": ("Pending", _NUMBER),
    "hidden_retries": ("Hidden", _NUMBER),
    "wasted_us": ("Time wasted", duration),
    "wasted_tokens": ("Tokens wasted", _NUMBER),
    "wasted_usd": ("$ wasted", dollars),
}
_ONLY_IF_ANY = ("pending", "hidden_retries", "wasted_tokens", "wasted_usd")


def print_report(report: dict[str, Any]) -> None:
    retried = [row for row in report["operations"] if any(row[key] for key in ("retried", *_ONLY_IF_ANY))]
    by_kind = groupby(report["findings"], itemgetter("kind"))
    findings = [finding for _, of_kind in by_kind for finding in islice(of_kind, _MOST_OF_A_KIND)]
    parts = [_totals(report), _table(retried), _changes(report), *map(_finding, findings)]
    if more := len(report["findings"]) - len(findings):
        parts.append(iter([f"--json has {counted(more, 'more finding')}."]))
    print("\n\n".join(filter(None, map("\n".join, parts))), flush=True)


def _totals(report: dict[str, Any]) -> Iterator[str]:
    totals = report["totals"]
    tokens = totals["input_tokens"] + totals["output_tokens"]
    yield (
        f"{counted(report['graphs'], 'graph')}, {counted(totals['steps'], 'step')}, "
        f"{counted(totals['attempts'], 'attempt')}, {totals['failed_attempts']:,} failed."
    )
    if totals["retried"]:
        yield (
            f"{counted(totals['retried'], 'step')} retried: {totals['recovered']:,} recovered and "
            f"{totals['gave_up']:,} gave up. Retries wasted {duration(totals['wasted_us'])}"
            + (f" and {totals['wasted_tokens']:,} of {counted(tokens, 'token')}." if tokens else ".")
        )
    elif not totals["hidden_retries"]:
        yield "No step was retried."
    if totals["pending"]:
        yield f"{totals['pending']:,} of those steps may yet be tried again."
    if hidden := totals["hidden_retries"]:
        yield f"{counted(hidden, 'retry', 'retries')} happened inside spans, at an unknown cost."
    if totals["cost_usd"]:
        cost, wasted = dollars(totals["cost_usd"]), dollars(totals["wasted_usd"])
        yield f"Model calls cost {cost}, of which retries wasted {wasted}."
    if unpriced := totals["unpriced_tokens"]:
        models = shown(", ".join(model or "unnamed models" for model in report["unpriced_models"]), 300)
        yield f"No price is known for {counted(unpriced, 'token')} of {models}: see --prices."
    if "estimated" in report:
        yield "The data is sampled. Failures, retries and waste are exact."
        yield "Graphs, steps, attempts, tokens and cost are estimates, from the graphs kept by chance."


def _table(operations: list[dict[str, Any]]) -> Iterator[str]:
    # Whatever the order, the worst by each measure are shown.
    worst = [
        row
        for key in SORTS.values()
        for row in nlargest(_MOST_OF_A_KIND, operations, itemgetter(key))
        if row[key]
    ]
    listed = [row for place, row in enumerate(operations) if place < _MOST_ROWS or row in worst]
    keys = [key for key in _COLUMNS if key not in _ONLY_IF_ANY or any(row[key] for row in listed)]
    rows = [["Service", "Operation", *(_COLUMNS[key][0] for key in keys)]]
    for row in listed:
        names = shown(row["service"] or "-", _SERVICE_CHARACTERS), shown(row["name"], _NAME_CHARACTERS)
        rows.append([*names, *(_COLUMNS[key][1](row[key]) for key in keys)])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for cells in rows if listed else ():
        padded = [(cell, " " * (width - cell_len(cell))) for cell, width in zip(cells, widths, strict=True)]
        yield "  ".join([cell + pad for cell, pad in padded[:2]] + [pad + cell for cell, pad in padded[2:]])
    if more := len(operations) - len(listed):
        yield f"--json has {counted(more, 'more operation')}."


def _changes(report: dict[str, Any]) -> Iterator[str]:
    if report.get("changes") == []:
        yield "Nothing is clearly better or worse than in the baseline."
    for change in sorted(report.get("changes", ()), key=lambda each: not each["is_worse"]):
        named = shown(f"{change['name']} [{change['service'] or '-'}]", 200)
        figures = (
            f"from {change['before']:,.2f} to {change['after']:,.2f} {change['measure'].replace('_', ' ')}"
        )
        yield f"{'Worse' if change['is_worse'] else 'Better'}: {named} went {figures} a step."


def _finding(finding: dict[str, Any]) -> Iterator[str]:
    for text, indent in (finding["text"], ""), (finding["advice"] or "Too few steps to advise on.", "  "):
        wrapper = textwrap.TextWrapper(_PROSE_WIDTH, indent, "  ", break_on_hyphens=False)
        yield from wrapper.wrap(shown(text, _FINDING_CHARACTERS))
    yield "  See " + " ".join(map(shown, finding["examples"]))
