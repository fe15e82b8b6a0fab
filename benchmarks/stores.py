"""Times `import` from a real Zipkin and a real Jaeger, and gives its peak memory and disk. Needs Linux.

python -m benchmarks.stores [TRACES...]
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.histories import EPOCH, HOUR, history, time_of
from support.program import COMMAND, environment
from support.real_stores import Jaeger, Zipkin
from support.sink import Sink

_SPANS_A_TRACE, _TRACES_A_DAY, _BURST = 3, 20_000, 3000


def _memory(pid: int) -> int:
    """The process's own peak. What `wait4` gives includes that of its parent."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 if peak else 0


def _disk(pid: int, data: Path) -> int:
    """Scratch files have no name, so they are found by their descriptors."""
    scratch = (link for link in Path(f"/proc/{pid}/fd").iterdir() if os.readlink(link).endswith("(deleted)"))
    return sum(file.stat().st_size for file in (*scratch, *data.glob("*/*")))


def measure(kind: type[Zipkin | Jaeger], traces: int) -> None:
    length, spans = traces * 24 * HOUR // _TRACES_A_DAY, traces * _SPANS_A_TRACE
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder)) as store, Sink() as sink:
        store.fill(history(traces, _BURST, length=length))
        data, memory, disk, started = Path(folder, "data"), 0, 0, time.monotonic()
        flags = ["--since", time_of(EPOCH), "--until", time_of(EPOCH + length), "--data-dir", str(data)]
        command = [
            *COMMAND,
            "import",
            store.operand,
            "--endpoint",
            sink.url,
            "--log-level",
            "warning",
            *flags,
        ]
        pid = subprocess.Popen(command, env=environment()).pid
        while not (ended := os.wait4(pid, os.WNOHANG))[0]:
            with contextlib.suppress(OSError):
                memory = max(memory, _memory(pid))
                disk = max(disk, _disk(pid, data))
            time.sleep(0.1)
        seconds, cpu = time.monotonic() - started, ended[2].ru_utime + ended[2].ru_stime
        if ended[1]:
            raise SystemExit("the import failed")
        sink.wait_for(spans)
    print(
        f"{kind.__name__}, {traces:,} traces: {spans / seconds:,.0f} spans a second, "
        f"{spans / cpu:,.0f} a CPU second, peak memory {memory / 1e6:.0f} MB, peak disk {disk / 1e6:.1f} MB",
        flush=True,
    )


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or ("20_000", "200_000")):
        measure(Zipkin, size)
        measure(Jaeger, size)
