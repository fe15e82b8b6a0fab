"""The same workload twice: undisturbed, then through SIGKILLs and a failing server."""

import os
import random
import signal
import time
from pathlib import Path

from faults.injection import ALL_FAULTS, FaultInjector
from support.faults import audit
from support.faults.report import Report
from support.faults.rig import Rig
from support.faults.server import HEALTHY, TIMEOUT_SECONDS
from support.faults.workload import Request, Workload, build
from support.program import state_of

_LONGEST_WAIT = 5
_FLAGS = (
    *("--settle", 0.25, "--orphan-wait", _LONGEST_WAIT, "--max-wait", _LONGEST_WAIT),
    *("--timeout", TIMEOUT_SECONDS),
)
_GAUGES = "spans_waiting", "logs_waiting", "records_waiting"


def run(directory: Path, seed: int, spans: int, kills: int, report: Report, sample_rate: float = 1) -> None:
    workload, flags = build(seed, spans, sample_rate), (*_FLAGS, "--sample-rate", sample_rate)
    directory /= f"at rate {sample_rate}"
    directory.mkdir()
    expected = workload.spans.values()
    report.section(f"Workload, at a sample rate of {sample_rate}")
    report.note(
        f"{len(expected):,} spans in {len(workload.missing_parents):,} traces and "
        f"{sum(map(len, workload.rounds)):,} requests; "
        f"{sum(span.attempt > 0 for span in expected):,} retries, "
        f"{sum(span.log_records for span in expected):,} log records, "
        f"{sum(workload.missing_parents.values()):,} missing parents; "
        f"{workload.dropped:,} more spans to be dropped"
    )

    report.section("Undisturbed")
    baseline_file = directory / "undisturbed.jsonl"
    with Rig(directory / "undisturbed", baseline_file, *flags) as rig:
        rig.server.set_mode(HEALTHY)
        rig.start()
        rig.senders.release(workload.rounds)
        _finish(rig, workload, report)
    baseline = audit.audit(baseline_file, workload, report)

    report.section("Disturbed")
    file = directory / "disturbed.jsonl"
    with Rig(directory / "disturbed", file, *flags, seed=seed, repeats=0.02) as rig:
        _disturb(rig, workload.rounds, seed, kills, report)
        _finish(rig, workload, report)
        report.note(f"{rig.server.steps_taken - len(expected):,} steps reached the server more than once")
    disturbed = audit.audit(file, workload, report)
    same = sum(baseline.get(graph_id) == digest for graph_id, digest in disturbed.items())
    report.check(
        disturbed == baseline, f"{same:,} of {len(baseline):,} graphs have the undisturbed run's very records"
    )
    audit.check_independently(file, report)


def _disturb(rig: Rig, rounds: list[list[Request]], seed: int, kills: int, report: Report) -> None:
    chance, injector = random.Random(f"{seed} kills"), FaultInjector(rig, seed)
    # Two bursts for each collector process, and a last one for the faults that are not hit yet.
    bursts = [rounds[start :: 2 * kills + 1] for start in range(2 * kills + 1)]
    while_sending = while_starting = outages = killed_workers = survivors = 0
    for run_number in range(kills):
        rig.start()
        time.sleep(chance.uniform(0, 1.5))
        rig.senders.release(bursts.pop())
        killed_workers += _kill_workers(rig, chance, chance.uniform(0, 1.5))
        rig.senders.release(bursts.pop())
        # Half of the kills come while that burst is taken in, and the rest while it is placed or sent.
        time.sleep(chance.uniform(0, 0.08) if run_number % 2 == 0 else chance.uniform(0.1, 0.7))
        while_sending += rig.senders.are_busy
        workers = rig.collector.workers()
        rig.collector.kill()
        survivors += sum(map(_is_running, workers))
        if run_number % 10 == 0:
            outages += 1
            time.sleep(_LONGEST_WAIT + 1)
        elif run_number % 5 == 2:
            while_starting += 1
            rig.kill_while_starting(chance.uniform(0.3, 1))
    injector.finish_remaining()
    rig.start()
    rig.senders.release(bursts.pop())
    if not killed_workers:
        killed_workers = _kill_workers(rig, chance, 3 * _LONGEST_WAIT)
    injector.join()
    report.note(
        f"{kills} SIGKILLs, {while_sending} of them with requests unacknowledged and {outages} followed by "
        f"an outage longer than any wait; {while_starting} more within a second of launch"
    )
    report.check(killed_workers > 0, f"{killed_workers} workers killed")
    report.check(not survivors, f"{survivors} workers outlived their collector")
    met = {fault: injector.times_hit(fault) for fault in ALL_FAULTS}
    report.check(all(met.values()), "faults met: " + ", ".join(f"{name} ({n})" for name, n in met.items()))


def _kill_workers(rig: Rig, chance: random.Random, seconds: float) -> int:
    """For so long, kills the first worker that it finds at work, and half of the others."""
    until, idle, seen, killed = time.monotonic() + seconds, set(), set[int](), 0
    while time.monotonic() < until:
        for worker in rig.collector.workers() - seen:
            if state_of(worker) == "S":
                idle.add(worker)
            elif worker in idle:
                seen.add(worker)
                if not killed or chance.random() < 0.5:
                    os.kill(worker, signal.SIGKILL)
                    killed += 1
        time.sleep(0.005)
    return killed


def _is_running(process: int) -> bool:
    time.sleep(0 if state_of(process) == "Z" else 0.5)
    return bool(state_of(process) != "Z")


def _finish(rig: Rig, workload: Workload, report: Report) -> None:
    rig.senders.finish()
    metrics = rig.wait_for_none(*_GAUGES)
    report.note(
        "acknowledged: " + ", ".join(f"{n:,} over {by}" for by, n in rig.senders.acknowledged.items())
    )
    audit.check_counters(metrics, workload, report)
    report.check(rig.collector.stop() == 0 and "Traceback" not in rig.log, "a clean exit, and no traceback")
