"""A worker process. It reads jobs and writes results, as pickles, on the socket that is its standard input.

While it has a job it also writes None, as a sign of life, and a method and arguments for each lookup.
"""

import ctypes
import os
import pickle
import signal
import socket
import sys
from functools import partial
from typing import Any, cast

from collector.pipeline.jobs import run_job
from collector.pipeline.place import Lookup
from collector.pipeline.time_limit import TimeLimit
from collector.pipeline.tuning import tune_process

_PR_SET_PDEATHSIG = 1
_CHANNEL = socket.socket(fileno=0).makefile("rwb")


def _send(message: object) -> None:
    try:
        pickle.dump(message, _CHANNEL, pickle.HIGHEST_PROTOCOL)
        _CHANNEL.flush()
    except ConnectionError:
        os._exit(0)  # The collector is gone.


def _receive() -> Any:
    try:
        return pickle.load(_CHANNEL)
    except (ConnectionError, EOFError, pickle.UnpicklingError):
        os._exit(0)


class _RemoteLookup:
    """Only the main process has the store."""

    def __init__(self, limit: TimeLimit) -> None:
        self._limit = limit

    def __getattr__(self, method: str) -> Any:
        return partial(self._ask, method)

    def _ask(self, method: str, *arguments: object) -> Any:
        with self._limit.paused():  # Half a message would spoil the channel.
            _send((method, arguments))
            return _receive()


def main() -> None:
    if sys.platform == "linux":
        # A closed socket ends a worker too, but not one that is stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    tune_process()
    limit = TimeLimit(on_tick=lambda: _send(None))
    _send(None)
    while True:
        _send(run_job(_receive(), cast(Lookup, _RemoteLookup(limit)), limit))


if __name__ == "__main__":
    main()
