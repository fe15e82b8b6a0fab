"""The worker processes, each with a thread here that hands it jobs, answers its lookups and replaces it."""

import math
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from collector.pipeline.jobs import TURN, Job, JobResult, Runner
from collector.pipeline.place import Lookup
from otel_bridge.configuration import count, setting
from otel_bridge.log import ThrottledLog

_MOST_BY_DEFAULT = 4
_CHECK_SECONDS = 0.5
_BUFFER_BYTES = 1 << 20
# A worker is killed when it gives no sign of life for so much longer than its job allows.
SILENT_SECONDS = 10.0
# A worker has so long to start. When none could for so long, placing has stopped for good.
START_SECONDS = 30.0
_SPARE_IDLE_SECONDS = 10.0


@dataclass(frozen=True)
class WorkerSettings:
    workers: int | None = setting(
        None, count, "the processes that place traces; by default the cores, at most 4"
    )

    @property
    def number(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.workers or min(cores, _MOST_BY_DEFAULT)


class WorkerLost(Exception):
    """It ended, or was killed for its silence, before it gave a result."""

    def __init__(self, status: int, *, was_silent: bool) -> None:
        super().__init__(
            "a worker stopped answering" if was_silent else f"a worker ended with status {status}"
        )
        self.was_silent = was_silent


class _Task(NamedTuple):
    job: Job
    lookup: Lookup
    future: Future[JobResult]


class Workers(Runner):
    """Jobs with more than a turn go to one spare process, which runs only while there are any."""

    has_spare = True

    def __init__(self, number: int) -> None:
        # One job is always ready for the next worker that is free.
        self.capacity = number + 1
        self._stopped, log = threading.Event(), ThrottledLog()
        self._tasks, self._slow_tasks = SimpleQueue[_Task](), SimpleQueue[_Task]()
        self._lanes = [_Lane(self._tasks, self._stopped, log, is_spare=False) for _ in range(number)]
        self._lanes.append(_Lane(self._slow_tasks, self._stopped, log, is_spare=True))
        for run in (self._watch, *(lane.run for lane in self._lanes)):
            threading.Thread(target=run, name="otel-bridge-workers", daemon=True).start()

    def submit(self, job: Job, lookup: Lookup) -> Future[JobResult]:
        task = _Task(job, lookup, Future())
        (self._tasks if job.allowance == TURN else self._slow_tasks).put(task)
        return task.future

    def close(self) -> None:
        """A result that is not committed has cost nothing but time, so no worker is waited for."""
        self._stopped.set()
        for lane in self._lanes:
            lane.kill()

    def _watch(self) -> None:
        while not self._stopped.wait(_CHECK_SECONDS):
            now, (*usual, spare) = time.monotonic(), self._lanes
            for lane in self._lanes:
                if now > lane.deadline:
                    lane.kill(for_silence=True)
            stuck = [lane for lane in self._lanes if now > lane.failing_since + START_SECONDS]
            is_stopped = spare in stuck or len(stuck) == len(usual)
            self.trouble = f"placing has stopped: {stuck[0].failure}" if is_stopped else None


class _Lane:
    """One worker at a time."""

    def __init__(
        self, tasks: SimpleQueue[_Task], stopped: threading.Event, log: ThrottledLog, *, is_spare: bool
    ) -> None:
        self._tasks, self._stopped, self._log, self._is_spare = tasks, stopped, log, is_spare
        self._process: Any = None
        self._channel: Any = None
        self._was_silent = False
        self.deadline = self.failing_since = math.inf
        self.failure = ""

    def run(self) -> None:
        task, busy_at = None, -math.inf
        while not self._stopped.is_set():
            if self._process and self._process.poll() is not None:
                self._log.warn("worker", "%s; starting another", self._end())
            if not self._process and (task or not self._is_spare):
                self._start()
            elif task:
                self._carry_out(task)
                task, busy_at = None, time.monotonic()
            elif self._process and self._is_spare and time.monotonic() > busy_at + _SPARE_IDLE_SECONDS:
                self._end()
            else:
                with suppress(Empty):
                    task = self._tasks.get(timeout=_CHECK_SECONDS)
        if self._process:
            self._end()

    def kill(self, *, for_silence: bool = False) -> None:
        self._was_silent = for_silence
        if process := self._process:
            process.kill()

    def _start(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                for end in ours, theirs:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                # In a session of its own, so that Ctrl-C reaches only the collector, which may yet drain.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "collector.pipeline.worker"],
                    stdin=theirs.fileno(),
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,
                )
                self._channel = ours.makefile("rwb")
            self._exchange(START_SECONDS)
            self.failing_since = math.inf
        except (OSError, WorkerLost) as error:
            self.failing_since, self.failure = (
                min(self.failing_since, time.monotonic()),
                f"no worker starts: {error}",
            )
            if not self._stopped.wait(_CHECK_SECONDS):
                self._log.warn("start", "%s", self.failure)

    def _carry_out(self, task: _Task) -> None:
        seconds = SILENT_SECONDS + max(task.job.seconds_for(trace.row) for trace in task.job.traces)
        try:
            message = self._exchange(seconds, task.job)
            while not isinstance(message, JobResult):
                answer = [getattr(task.lookup, message[0])(*message[1])] if message else []
                message = self._exchange(seconds, *answer)
            task.future.set_result(message)
        except Exception as error:
            if self._process:
                self._end()  # It waits for an answer that the store could not give.
            elif not self._stopped.is_set():
                self._log.warn("worker", "%s; its traces will be placed again", error)
            task.future.set_exception(error)

    def _exchange(self, seconds: float, *messages: object) -> Any:
        """Sends the messages, and returns the worker's next."""
        self.deadline = time.monotonic() + seconds
        try:
            for message in messages:
                pickle.dump(message, self._channel, pickle.HIGHEST_PROTOCOL)
                self._channel.flush()
            return pickle.load(self._channel)
        except Exception:  # Half a pickle may raise anything.
            raise self._end() from None
        finally:
            self.deadline = math.inf

    def _end(self) -> WorkerLost:
        process, self._process = self._process, None
        process.kill()
        with suppress(OSError):
            self._channel.close()
        lost, self._was_silent = WorkerLost(process.wait(), was_silent=self._was_silent), False
        return lost
