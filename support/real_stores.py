"""Runs the Zipkin and the Jaeger that `make peers` fetches, in memory and on loopback, and fills them."""

import contextlib
import os
import subprocess
from itertools import islice

import httpx

from support.go_collector import TOOLS
from support.histories import zipkin_span
from support.ports import held_port
from support.waiting import eventually


class _Store:
    def __init__(self, directory, *flags, **variables):
        self._flags, self._variables = flags, variables
        self._log = directory / f"{self.KIND}.log"
        self._stack = contextlib.ExitStack()
        self._http = self._stack.enter_context(httpx.Client(trust_env=False, timeout=120))
        self._port = self._receiver_port = self._new_port()
        self._url = f"http://127.0.0.1:{self._port}"
        self.operand = f"{self.KIND}+{self._url}"

    def __enter__(self):
        with self._stack as stack:
            log = stack.enter_context(self._log.open("wb"))
            command = self._command()
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self._variables)
            stack.callback(process.wait)
            stack.callback(process.kill)

            def answers():
                assert process.poll() is None, self._log.read_text()
                with contextlib.suppress(httpx.TransportError):
                    return self._get(self.READY).is_success

            eventually(answers, 300)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def fill(self, traces, at_once=5000):
        """Returns once the store has every span."""
        spans = (span for each in traces for span in each)
        while some := list(islice(spans, at_once)):
            url = f"http://127.0.0.1:{self._receiver_port}/api/v2/spans"
            self._http.post(url, json=list(map(zipkin_span, some))).raise_for_status()
            self._wait_for(some[-1])

    def _wait_for(self, span):
        eventually(lambda: span.id in self._get(self.BY_ID + span.trace_id).text, 120)

    def _get(self, path):
        return self._http.get(self._url + path, headers={"uber-trace-id": "1:1:0:0"})

    def _new_port(self):
        return self._stack.enter_context(held_port())


class Zipkin(_Store):
    KIND, TARGET = "zipkin", ".tools/zipkin/zipkin.jar"
    READY, BY_ID = "/health", "/api/v2/trace/"

    def _command(self):
        return [
            *("java", "-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            *("-jar", TOOLS / "zipkin/zipkin.jar", "--zipkin.storage.mem.max-spans=10000000"),
            *(f"--armeria.ports[0].port={self._port}", "--armeria.ports[0].ip=127.0.0.1"),
            *("--armeria.ports[0].protocols[0]=http", "--zipkin.query.timeout=120s"),
        ]


class Jaeger(_Store):
    KIND, TARGET = "jaeger", ".tools/jaeger/installed"
    READY, BY_ID = "/api/services", "/api/traces/"

    def _command(self):
        self._receiver_port = self._new_port()
        # It traces its own queries, through its own agent.
        agent = self._new_port()
        self._variables |= {"JAEGER_AGENT_HOST": "127.0.0.1", "JAEGER_AGENT_PORT": str(agent)}
        ports = {
            "query.http-server.host-port": self._port,
            "collector.zipkin.host-port": self._receiver_port,
            "admin.http.host-port": 0,
            "query.grpc-server.host-port": self._new_port(),
            "collector.grpc-server.host-port": self._new_port(),
            "collector.http-server.host-port": 0,
            "http-server.host-port": 0,
            "processor.jaeger-binary.server-host-port": 0,
            "processor.jaeger-compact.server-host-port": agent,
            "processor.zipkin-compact.server-host-port": 0,
        }
        flags = (f"--{name}=127.0.0.1:{port}" for name, port in ports.items())
        # With one worker, spans are stored in the order in which they were sent.
        program = TOOLS / "jaeger/bin/jaeger-all-in-one"
        return [program, "--collector.queue-size=10000", "--collector.num-workers=1", *flags, *self._flags]
