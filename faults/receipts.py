"""A server that takes the records, and says so in shapes other than ours."""

from pathlib import Path

from collector.otlp.requests import TRACES
from support import otlp
from support.faults import audit
from support.faults.report import Report, wait_until
from support.faults.rig import Rig
from support.faults.server import REPLYING
from support.faults.workload import Request, build

_SPANS = 2000
_ACCEPTING = '{"ok": true}', '{"rejected": 0}', '{"status": "queued", "id": 7}', "OK"
_COUNTING = '{"rejected": 1}'


def run(directory: Path, seed: int, report: Report) -> None:
    report.section("Unfamiliar receipts")
    workload, file = build(seed, _SPANS), directory / "receipts.jsonl"
    with Rig(directory / "receipts", file, "--settle", 0.25, "--orphan-wait", 5, "--max-wait", 5) as rig:
        rig.start()
        for number, reply in enumerate(_ACCEPTING):
            _send(rig, workload.rounds[number :: len(_ACCEPTING)], reply)
        metrics = rig.wait_for_none("spans_waiting", "logs_waiting", "records_waiting", seconds=60)
        again = rig.server.steps_taken - len(workload.spans)
        report.check(not again, f"after {', '.join(_ACCEPTING)}: {again} steps were sent again")
        audit.check_counters(metrics, workload, report)
        audit.audit(file, workload, report)

        _send(rig, [[Request(TRACES, otlp.request(otlp.span(1)))]], _COUNTING)
        rejected = rig.wait_for_none("records_waiting", seconds=60)["records_rejected_total"]
        batches = rig.server.fault_counts[REPLYING + _COUNTING]
        report.check(rejected == batches, f"{_COUNTING} to {batches} batches: {rejected:.0f} records lost")
        said = rig.log.count("unfamiliar")
        report.check(said == 1, f"lines of the log that call the shape unfamiliar: {said}")


def _send(rig: Rig, rounds: list[list[Request]], reply: str) -> None:
    """Returns once the server has given that reply."""
    rig.server.set_mode(REPLYING + reply)
    rig.senders.release(rounds)
    rig.senders.finish()
    wait_until(lambda: rig.server.fault_counts[REPLYING + reply], f"the server has replied {reply}", 60)
