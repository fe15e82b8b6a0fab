"""Runs `otel-bridge` as a real process."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import httpx
from prometheus_client.parser import text_string_to_metric_families

from collector.otlp.requests import TRACES

REPOSITORY = Path(__file__).parents[1]
COMMAND = (sys.executable, "-m", "collector")
ANY_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--listen", "127.0.0.1:0")


def environment(**variables):
    """Ours, without the settings and proxies of whoever runs the tests."""
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith("OTEL_") and not k.lower().endswith("_proxy")
    }
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise each start compiles the whole program.
    return kept | {"PYTHONPATH": str(REPOSITORY)} | variables


def run(*arguments, stdin=b"", **variables):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, env=environment(**variables), timeout=120
    )


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables), timeout=120)


def state_of(pid):
    """As in Linux's `ps`: R while it runs, S while it waits, and Z once it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


class Client:
    """Talks to a collector at `grpc_address` and `http_url`."""

    def send_grpc(self, body, kind=TRACES, credentials=None, **options):
        address = self.grpc_address
        with (
            grpc.secure_channel(address, credentials)
            if credentials
            else grpc.insecure_channel(address) as channel
        ):
            reply = channel.unary_unary(f"/{kind.service}/Export")(body, timeout=60, **options)
        return kind.response.FromString(reply)

    def post(self, body, route="/v1/traces", headers=None):
        headers = {"Content-Type": "application/x-protobuf"} | (headers or {})
        return httpx.post(self.http_url + route, content=body, headers=headers, trust_env=False, timeout=60)

    def get(self, route):
        return httpx.get(self.http_url + route, trust_env=False, timeout=60)

    def metrics(self):
        """By name without `otel_bridge_`, with any labels' values after it: `spans_lost_total.invalid`."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {".".join([s.name.removeprefix("otel_bridge_"), *s.labels.values()]): s.value for s in samples}


class Program(Client):
    """A command that serves until it is stopped. Construction returns once it has logged `ready`."""

    def __init__(self, *arguments, **variables):
        command = [*COMMAND, *map(str, arguments)]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=environment(**variables)
        )
        self.log, self._ended = "", False
        self._logged = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self.wait_for_log(r'(INFO |")ready')

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                with self._logged:
                    self.log += line
                    self._logged.notify_all()
        with self._logged:
            self._ended = True
            self._logged.notify_all()

    def wait_for_log(self, pattern, timeout=60):
        with self._logged:
            self._logged.wait_for(lambda: self._ended or re.search(pattern, self.log), timeout)
        match = re.search(pattern, self.log)
        assert match, f"no {pattern!r} in the log:\n{self.log}"
        return match

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        status = self.process.wait(60)
        self._reader.join()
        return status

    def kill(self):
        return self.stop(signal.SIGKILL)

    @property
    def grpc_address(self):
        return self.wait_for_log(r"OTLP/gRPC on ([\w.:]+)", 0)[1]

    @property
    def http_url(self):
        return "http://" + self.wait_for_log(r"OTLP/HTTP on ([\w.:]+)", 0)[1]

    @property
    def server_url(self):
        return self.wait_for_log(r"graphs are at ([\w.:/]+)", 0)[1]

    def workers(self):
        """Their process ids. It needs Linux."""
        found = set()
        for listing in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                found |= set(map(int, listing.read_text().split()))
        return found
