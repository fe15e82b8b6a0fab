"""Reads the options, and gives each process a pipeline of its own."""

import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from otel_bridge import configuration
from otel_bridge.errors import SettingError
from otel_bridge.log import logger
from otel_bridge.sdk.pipeline import ProcessOptions, ProcessPipeline

_GROUPS = tuple(ProcessOptions.__annotations__.values())


class PerProcess:
    """A bad argument raises. A bad variable or config file only turns sending off: the app must start."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        fields = {field.name: field for field in configuration.fields(*_GROUPS)}
        for name, value in arguments.items():
            if name not in fields and name != "config":
                raise TypeError(f"unexpected keyword argument {name!r}")
            if name in fields and value is not None:
                configuration.parse_field(fields[name], value, name)
        self._pipelines: dict[int, ProcessPipeline] = {}
        self.latest: ProcessPipeline | None = None
        self._options: ProcessOptions | None = None
        try:
            config = configuration.read_config(arguments.get("config"))
            self._options = ProcessOptions(
                *(configuration.load(group, arguments, config) for group in _GROUPS)
            )
            self.latest = self._pipelines[os.getpid()] = ProcessPipeline(self._options)
            self.latest.start()
        except SettingError as error:
            self._options = None
            logger.error("otel-bridge will send nothing: %s", error)
        if hasattr(os, "register_at_fork"):
            after_fork = weakref.WeakMethod(self._after_fork)
            os.register_at_fork(after_in_child=lambda: (method := after_fork()) and method())

    def pipeline(self) -> ProcessPipeline | None:
        """Looked up by process id, because a fork made from C runs no hooks.

        The parent's pipeline stays behind untouched: its locks may be held, and its spans are
        the parent's to send.
        """
        return self._pipelines.get(os.getpid()) or self._start_in_child()

    def _after_fork(self) -> None:
        self.latest = None
        # gevent may be about to replace threads, locks and sockets, so then the first span builds the
        # pipeline. Otherwise that could be too late: Python 3.12 starts no thread at exit.
        if "gevent" not in sys.modules:
            self.pipeline()
        if util := sys.modules.get("multiprocessing.util"):
            # Its workers leave through os._exit, which skips the SDK's shutdown.
            util.register_after_fork(self, PerProcess._shut_down_with_worker)

    def _start_in_child(self) -> ProcessPipeline | None:
        self.latest = None
        if self._options is None:
            return None
        try:
            created = ProcessPipeline(self._options)
        except Exception as error:
            self._options = None
            logger.error("otel-bridge will send nothing from this process: %s", error)
            return None
        pipeline = self.latest = self._pipelines.setdefault(os.getpid(), created)
        if pipeline is not created:
            created.shut_down(0)  # Another thread was first.
        else:
            # Only now: starting may log, and a logging handler may end a span and ask for the pipeline.
            pipeline.start()
        return pipeline

    def _shut_down_with_worker(self) -> None:
        sys.modules["multiprocessing.util"].Finalize(None, self.shut_down, (30_000,), exitpriority=0)

    def flush(self, timeout_millis: float | None) -> bool:
        pipeline = self.pipeline()
        return pipeline is not None and pipeline.flush(_seconds(timeout_millis))

    def shut_down(self, timeout_millis: float | None) -> None:
        if pipeline := self.pipeline():
            try:
                pipeline.shut_down(_seconds(timeout_millis))
            except Exception:
                pipeline.log_exception()
        self._options = None


def _seconds(timeout_millis: float | None) -> float:
    return 30.0 if timeout_millis is None else min(max(timeout_millis / 1000, 0), 86400)
