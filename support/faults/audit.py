"""Holds the records that a server took against the workload, and against another run's."""

import hashlib
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from support.faults.report import Report
from support.faults.workload import Expected, Workload
from support.graphs import graphs_of
from support.reference import TOOLS


def audit(file: Path, workload: Workload, report: Report) -> dict[str, bytes]:
    """Returns a digest of each graph's records, by graph id. Raises if a record overwrites another."""
    with file.open("rb") as lines:
        graphs = graphs_of(map(json.loads, lines))
    attempts: Counter[tuple[int, int]] = Counter()
    wrong_spans = wrong_losses = 0
    for graph in graphs.values():
        trace = int(graph.opening["tags"]["otel.trace_id"], 16)
        wrong_losses += not graph.closing or graph.lost != workload.missing_parents[trace]
        for number, found in _spans_of(graph):
            attempts[trace, number] += 1
            wrong_spans += found != workload.spans.get((trace, number))
    once = sum(attempts[key] == 1 for key in workload.spans)
    report.check(
        once == len(workload.spans) == len(attempts),
        f"{once:,} of {len(workload.spans):,} acknowledged spans are at the server as exactly one attempt",
    )
    traces = len(workload.missing_parents)
    report.check(len(graphs) == traces, f"{traces:,} traces gave {len(graphs):,} graphs")
    report.check(not wrong_spans, f"{wrong_spans} spans have the wrong parent, attempt or log records")
    report.check(not wrong_losses, f"{wrong_losses} graphs are unclosed or have the wrong loss count")
    return {graph_id: _digest(graph) for graph_id, graph in graphs.items()}


def check_independently(file: Path, report: Report) -> None:
    checker = TOOLS / "check_records.py"
    if not checker.is_file():
        report.note("the independent checker was not run: set REFERENCE_DATA to its folder")
        return
    result = subprocess.run([sys.executable, checker, file], capture_output=True, text=True)
    report.check(result.returncode == 0, f"check_records.py: {(result.stdout + result.stderr).strip()}")


def check_counters(metrics: dict[str, float], workload: Workload, report: Report) -> None:
    def total(prefix: str) -> int:
        return int(sum(value for name, value in metrics.items() if name.startswith(prefix)))

    placed, duplicate = total("spans_placed"), total("spans_duplicate")
    lost, rejected = total("spans_lost"), total("records_rejected")
    filtered = total("spans_filtered")
    balances = total("spans_received") == placed + duplicate + filtered
    balances &= total("records_queued") == total("records_delivered")
    report.check(
        balances
        and (placed, filtered) == (len(workload.spans), workload.dropped)
        and not lost
        and not rejected,
        f"counters: {total('spans_received'):,} spans received, {placed:,} placed, {duplicate:,} duplicate, "
        f"{filtered:,} filtered, {lost} lost; "
        f"{total('records_delivered'):,} records delivered, {rejected} rejected",
    )


def _spans_of(graph: Any) -> list[tuple[int, Expected]]:
    logs = {key: graph.slot(step, "logs") for key, step in graph.steps.items()}
    numbers = {key: int(entries[0]["span_id"], 16) for key, entries in logs.items()}
    found = []
    for (path, attempt), entries in logs.items():
        log_records = sum(entry["type"] == "log" for entry in entries)
        found.append((numbers[path, attempt], Expected(numbers.get((path[:-4], 0), 0), attempt, log_records)))
    return found


def _digest(graph: Any) -> bytes:
    """Slots are named by content id, and reading the graph has checked each value against its id."""
    parts = graph.opening, graph.closing, sorted(graph.steps.items()), sorted(graph.opened.items())
    return hashlib.sha256(json.dumps([parts, sorted(graph.values)]).encode()).digest()
