import argparse
import os
import platform
import re
import sys
from pathlib import Path

from benchmarks.measures import MEASURES
from benchmarks.report import Report
from otel_bridge.native import IS_BUILT

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Measures otel-bridge beside its peers."
)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual number of spans")
parser.add_argument("--only", choices=MEASURES, action="append", help="may be repeated")
parser.add_argument("--chart", type=Path, help="where to draw the collector and in_process figures")
arguments = parser.parse_args()

figures = []
for name in arguments.only or MEASURES:
    for _ in range(arguments.rounds):
        for figure in MEASURES[name](arguments.scale):
            print(f"{figure.measure}: {figure.contender} {figure.value:.2f}", file=sys.stderr)
            figures.append(figure)
report = Report(figures)
processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}")
print(f"Python {sys.version.split()[0]}, {'with' if IS_BUILT else 'without'} the native module\n")
print(report.table())
if arguments.chart:
    report.draw(arguments.chart)
