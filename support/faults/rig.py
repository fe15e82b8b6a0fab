"""One collector, its server and its senders, on ports that stay the same across restarts."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from support.faults.report import wait_until
from support.faults.senders import Senders
from support.ports import held_port
from support.program import COMMAND, Program, environment


class Server:
    """Starts, stops and commands the process of `support.faults.server`."""

    def __init__(self, port: int, file: Path) -> None:
        self._command = [sys.executable, "-m", "support.faults.server", str(port), str(file)]
        self._process: subprocess.Popen[str] | None = None
        self.fault_counts: Counter[str] = Counter()
        self.steps_taken = 0

    def set_mode(self, mode: str) -> None:
        if not self._process:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment()
            )
            threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()
        print(mode, file=self._process.stdin, flush=True)

    def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()
        self._process = None

    def _listen(self, lines: Iterable[str]) -> None:
        for line in lines:
            word, _, rest = line.strip().partition(" ")
            if word == "took":
                self.steps_taken += int(rest)
            else:
                self.fault_counts[rest] += 1


class Rig:
    """Neither the server nor the collector runs until it is started."""

    def __init__(
        self, directory: Path, records: Path, *flags: object, seed: int = 0, repeats: float = 0
    ) -> None:
        self._held = ExitStack()
        grpc_port, http_port, server_port = (self._held.enter_context(held_port()) for _ in range(3))
        self._arguments = [
            *("collect", "--data-dir", directory, "--endpoint", f"http://127.0.0.1:{server_port}"),
            *("--grpc", grpc_port, "--http", http_port, "--max-backoff", 0.3, *flags),
        ]
        self.directory = directory
        self.server = Server(server_port, records)
        self.senders = Senders(grpc_port, http_port, seed, repeats)
        self.processes: list[Program] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self.senders.close()
            if self.processes:
                self.collector.kill()
            self.server.stop()

    @property
    def collector(self) -> Program:
        return self.processes[-1]

    @property
    def log(self) -> str:
        return "".join(process.log for process in self.processes)

    def start(self) -> None:
        self.processes.append(Program(*self._arguments))

    def kill_while_starting(self, after: float) -> None:
        command = [*COMMAND, *map(str, self._arguments)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment()) as process:
            time.sleep(after)
            process.kill()

    def wait_for_none(self, *gauges: str, seconds: float = 900) -> dict[str, float]:
        """The metrics, once these are all 0 in one scrape."""
        metrics: dict[str, float] = {}

        def are_zero() -> bool:
            time.sleep(0.3)
            metrics.update(self.collector.metrics())
            return not any(metrics[gauge] for gauge in gauges)

        wait_until(are_zero, f"{' and '.join(gauges)} are 0", seconds)
        return metrics

    def peak_megabytes(self) -> float:
        """The most that the collector and its workers have had resident, by the kernel's own mark."""
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses))) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        """The user and system time of the running collector and its workers."""
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self._pids())
        return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")

    def _pids(self) -> set[int]:
        return {self.collector.process.pid, *self.collector.workers()}
