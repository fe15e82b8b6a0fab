"""The chart's routing mode as processes on loopback, and traffic whose traces stay open for a while."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from collector.otlp.requests import TRACES, split
from support import chart
from support.faults.senders import Senders
from support.go_collector import GoCollector
from support.ports import held_port
from support.program import Program, run
from support.waiting import eventually

# Not text that YAML or a shell would leave alone.
TOKEN = "0x10#$t"
SECRETS = {"link": {"token": TOKEN}, "backend": {"api-key": "the-key"}, "pay": {"api-key": "pays-key"}}
_WAITS = {"settle": 3, "orphan_wait": 8, "max_wait": 8}
_TICK_SECONDS = 0.2
_OPEN_TICKS = 6


class Replica(Program):
    @property
    def http_url(self):
        return "http://" + self.wait_for_log(r"health and metrics on ([\w.:]+)", 0)[1]


class Cluster(ExitStack):
    """Ports stay the same across restarts, as the addresses of Services do."""

    def __init__(self, directory, endpoint, **values):
        super().__init__()
        self._directory = directory
        self._values = {
            "endpoint": endpoint,
            "secrets": {"receiverToken": "link", "apiKey": "backend"},
            "settings": _WAITS,
        } | values
        self._objects = chart.render(**self._values)
        self._grpc, self._http, *ports = (self.enter_context(held_port()) for _ in range(10))
        self._addresses, self._queues = ([f"127.0.0.1:{port}" for port in ports[n::2]] for n in (0, 1))
        self.replicas, self.router = {}, None
        self.senders = Senders(self._grpc, self._http, seed=1)
        self.callback(self.senders.close)
        self.background = self.enter_context(ThreadPoolExecutor())

    def start(self, *ordinals):
        list(self.background.map(self.start_replica, ordinals))

    def start_replica(self, ordinal):
        root, address = self._directory / f"pod-{ordinal}", self._addresses[ordinal]
        pod = chart.replica(self._objects, ordinal, root, secrets=SECRETS, grpc=address)
        self.replicas[ordinal] = Replica(*pod.arguments, **pod.variables)

    def route(self, variables=None, **values):
        """Replaces the router with the one that these further values give."""
        config = chart.router_config(self._addresses, self._queues, **self._values | values)
        listeners = config["receivers"]["otlp"]["protocols"]
        listeners["grpc"]["endpoint"] = f"127.0.0.1:{self._grpc}"
        listeners["http"]["endpoint"] = f"127.0.0.1:{self._http}"
        if self.router:
            self.router.stop()
        variables = {"OTEL_BRIDGE_RECEIVER_TOKEN": TOKEN} | (variables or {})
        self.router = GoCollector(config, self._directory / "router", **variables)

    def drain(self, ordinal):
        objects = chart.render(**self._values, drain={"ordinals": [ordinal]})
        job = chart.drain_job(objects, ordinal, self._directory / f"pod-{ordinal}", secrets=SECRETS)
        return run(*job.arguments, **job.variables)

    def wait_until_delivered(self, backend, spans):
        def is_done():
            time.sleep(0.3)
            counters = [replica.metrics() for replica in self.replicas.values()]
            is_empty = not any(each["spans_waiting"] or each["records_waiting"] for each in counters)
            return is_empty and sum(record["kind"] == "step" for record in backend.records) >= spans

        self.senders.finish()
        eventually(is_done, 90)

    def __exit__(self, *failure):
        try:
            return super().__exit__(*failure)
        finally:
            for program in filter(None, (self.router, *self.replicas.values())):
                program.kill()


class Traffic:
    """Each tick begins one round of traces with half of their children, and ends an earlier round."""

    def __init__(self, workload, senders):
        self._senders = senders
        self._beginnings = [requests[:2] for requests in workload.rounds]
        self._endings = [requests[2:] for requests in workload.rounds]
        self._tick = 0

    def send(self, ticks):
        for _ in range(ticks):
            ended = self._tick - _OPEN_TICKS
            self._senders.release(self._beginnings[self._tick : self._tick + 1])
            self._senders.release(self._endings[ended : ended + 1] if ended >= 0 else [])
            self._tick += 1
            time.sleep(_TICK_SECONDS)

    def send_the_rest(self):
        self.send(len(self._endings) + _OPEN_TICKS - self._tick)

    def open_traces(self):
        """The ids of those with some spans acknowledged, and others still to be sent."""
        self._senders.finish()
        begun = self._beginnings[max(0, self._tick - _OPEN_TICKS) : self._tick]
        bodies = [request.body for requests in begun for request in requests if request.signal is TRACES]
        return {trace_id.hex() for body in bodies for trace_id in split(TRACES, body).by_trace}
