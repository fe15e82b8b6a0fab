"""What the chart's router costs a span, and what a replica's ledger keeps of one.

python -m tests.cluster.router_cost     (needs the extra `benchmark`)
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import psutil

from collector.otlp.envelope import Envelope
from collector.otlp.requests import TRACES
from support import chart
from support.go_collector import GoCollector
from support.ports import held_port
from support.program import ANY_PORTS, Program
from support.sink import Sink
from support.waiting import eventually
from support.workloads import Shape, requests

_REPLICAS, _RUNS, _REPEATS = 40, 3, 5


def router_microseconds(bodies, spans, directory):
    arrived = []

    def take(body, _):
        arrived.append(sum(len(s.items) for r in Envelope.FromString(body).resources for s in r.scopes))
        return b""

    export = {"Export": grpc.unary_unary_rpc_method_handler(take)}
    handlers = [grpc.method_handlers_generic_handler(TRACES.service, export)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=[("grpc.max_receive_message_length", -1)])
    addresses = [f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}" for _ in range(_REPLICAS)]
    server.start()
    with ExitStack() as running:
        running.callback(server.stop, 0)
        queues = [f"127.0.0.1:{running.enter_context(held_port())}" for _ in addresses]
        config = chart.router_config(addresses, queues, replicas=_REPLICAS)
        # With so many listeners, it leaves some of their addresses out of its log.
        listener = config["receivers"]["otlp"]["protocols"]["grpc"]
        listener["endpoint"] = f"127.0.0.1:{running.enter_context(held_port())}"
        router = running.enter_context(GoCollector(config, directory))
        channel = running.enter_context(grpc.insecure_channel(listener["endpoint"]))
        process = psutil.Process(router.process.pid)
        before = sum(process.cpu_times()[:2])
        for body in bodies * _REPEATS:
            channel.unary_unary(f"/{TRACES.service}/Export")(body, timeout=60)
        eventually(lambda: sum(arrived) == spans * _REPEATS)
        return (sum(process.cpu_times()[:2]) - before) / sum(arrived) * 1e6


def ledger_bytes(bodies, spans, directory):
    with Sink() as sink:
        replica = Program(
            "collect", *ANY_PORTS, "--data-dir", directory, "--endpoint", sink.url, "--settle", 2
        )
        try:
            for body in bodies:
                replica.send_grpc(body)
            sink.wait_for(spans)
            time.sleep(2.5)
            metrics = replica.metrics()
            return metrics["backlog_bytes.ledger"] / spans, metrics["disk_used_bytes"] / spans
        finally:
            replica.kill()


def main():
    for workload, spans in ("web", 40_000), ("llm", 6_000):
        bodies = requests(Shape(workload), spans)
        with tempfile.TemporaryDirectory() as directory:
            runs = [router_microseconds(bodies, spans, Path(directory)) for _ in range(_RUNS)]
            ledger, used = ledger_bytes(bodies, spans, Path(directory) / "data")
        print(
            f"{workload}: {sum(map(len, bodies)) / spans:.0f} bytes a span; router "
            f"{statistics.median(runs):.1f} µs ({min(runs):.1f} to {max(runs):.1f}); "
            f"ledger {ledger:.0f} bytes, {used:.0f} on disk",
            flush=True,
        )


if __name__ == "__main__":
    main()
