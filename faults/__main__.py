import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from faults import backlog, crashes, endless, overload, receipts, refusals, tenants
from support.faults.report import Report

_PARTS = ("refusals", "receipts", "overload", "endless", "crashes", "sampling", "backlog", "tenants")


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m faults", description="The collector's fault run (Linux)."
    )
    parser.add_argument("--short", action="store_true", help="fewer spans, senders and kills, for CI")
    parser.add_argument("--seed", type=int, default=1, help="fixes the traces, the kills and the faults")
    parser.add_argument("--only", choices=_PARTS, help="run one part")
    arguments = parser.parse_args()
    spans, kills, backed_up = (20_000, 6, 100_000) if arguments.short else (200_000, 50, 1_000_000)
    large_senders, in_one_trace = (12, 100_000) if arguments.short else (58, 400_000)
    parts = [arguments.only] if arguments.only else _PARTS
    # Everything here is on loopback.
    os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112

    report, began = Report(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="otel-bridge-faults-") as scratch:
        if "refusals" in parts:
            refusals.run(Path(scratch), report)
        if "receipts" in parts:
            receipts.run(Path(scratch), arguments.seed, report)
        if "overload" in parts:
            overload.run(Path(scratch), large_senders, report)
        if "endless" in parts:
            endless.run(Path(scratch), in_one_trace, report)
        if "crashes" in parts:
            crashes.run(Path(scratch), arguments.seed, spans, kills, report)
        if "sampling" in parts:
            crashes.run(Path(scratch), arguments.seed, spans // 2, kills // 2, report, sample_rate=0.05)
        if "backlog" in parts:
            backlog.run(Path(scratch), arguments.seed, backed_up, report)
        if "tenants" in parts:
            tenants.run(Path(scratch), arguments.seed, spans // 4, 30 if arguments.short else 100, report)
    report.section(
        f"{report.failures} checks failed; seed {arguments.seed}, {time.monotonic() - began:.0f} s"
    )
    return int(report.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
