"""Runs the OpenTelemetry Collector that `make .tools/otelcol` builds."""

import json
import os
import subprocess
import threading

import pytest

from support.program import REPOSITORY, Program, environment

TOOLS = REPOSITORY / ".tools"
BINARY = TOOLS / "otelcol"
OTLP_RECEIVER = {"protocols": {"grpc": {"endpoint": "127.0.0.1:0"}, "http": {"endpoint": "127.0.0.1:0"}}}

# Its own metrics would take the fixed port 8888. Addresses are read from the log, so that keeps one form.
_TELEMETRY = {"metrics": {"level": "none"}, "logs": {"level": "info", "encoding": "console"}}


def needs_tool(name, target):
    """Skips unless the make target `target` is built. With REQUIRE_TOOLS set, the test runs and fails."""
    is_wanted = (REPOSITORY / target).exists() or os.environ.get("REQUIRE_TOOLS")
    return pytest.mark.skipif(not is_wanted, reason=f"needs {name}: run `make {target}`")


needs_go_collector = needs_tool("the Go Collector", ".tools/otelcol")


def forwarding(exporters, processors=None):
    """A configuration that passes spans and log records from OTLP, on any ports, to `exporters`."""
    pipeline = {"receivers": ["otlp"], "processors": list(processors or ()), "exporters": list(exporters)}
    return {
        "receivers": {"otlp": OTLP_RECEIVER},
        "processors": processors or {},
        "exporters": exporters,
        "service": {"pipelines": {"traces": pipeline, "logs": dict(pipeline)}},
    }


class GoCollector(Program):
    """Construction returns once it is ready. As a context manager, it is killed on leaving.

    `config` is a dict or YAML text, and its listeners should be on `127.0.0.1:0`. It is written to
    `directory`, where relative paths in it then lead.
    """

    def __init__(self, config, directory, **variables):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "config.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
        (directory / "telemetry.yaml").write_text(json.dumps({"service": {"telemetry": _TELEMETRY}}))
        self.process = subprocess.Popen(
            [BINARY, "--config", "config.yaml", "--config", "telemetry.yaml"],
            cwd=directory,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(**variables),
        )
        self.log, self._ended = "", False
        self._logged = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            self.wait_for_log("Everything is ready")
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def grpc_address(self):
        return self._address("GRPC")

    @property
    def http_url(self):
        return "http://" + self._address("HTTP")

    def _address(self, transport):
        named = '"otelcol.component.id": "otlp"'
        return self.wait_for_log(rf'Starting {transport} server.*{named}.*"endpoint": "([^"]+)"', 0)[1]
