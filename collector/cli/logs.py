"""The program's log, on standard error, as text or JSON."""

import json
import logging
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TextIO

from otel_bridge.configuration import one_of, setting
from otel_bridge.log import logger, tenant_in_log


@dataclass(frozen=True)
class LogSettings:
    log_level: str = setting("info", one_of("debug", "info", "warning", "error"), "the least level logged")
    log_format: str = setting("text", one_of("text", "json"), "text or json")


def _tenant_of(record: logging.LogRecord) -> str:
    return getattr(record, "otel_bridge_tenant", tenant_in_log.get())


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        about = f"tenant {tenant}: " if (tenant := _tenant_of(record)) else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {about}{record.message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if tenant := _tenant_of(record):
            entry["tenant"] = tenant
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Handler(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # Under a progress bar it is rich's stand-in, which prints above the bar.
        super().emit(record)


def start_logging(settings: LogSettings) -> None:
    handler = _Handler()
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    if settings.log_level != "debug":
        # gRPC's core writes a line of its own format for every failed TLS handshake.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logger.setLevel(settings.log_level.upper())
    # aiohttp logs a traceback for each malformed request, and it may quote the request's headers.
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)


def _is_our_fault(record: logging.LogRecord) -> bool:
    kind = record.exc_info[0] if record.exc_info else None
    return kind is None or kind.__module__ != "aiohttp.http_exceptions"
