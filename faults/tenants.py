"""Three tenants, of which one floods with its backend down."""

import multiprocessing
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import grpc

from collector.otlp.requests import TRACES
from support.backend import RecordingBackend
from support.faults import audit
from support.faults.report import Report, wait_until
from support.faults.rig import Rig, Server
from support.faults.server import HEALTHY
from support.faults.workload import Request, build
from support.otlp import of_tenant, request, span
from support.ports import held_port
from support.workloads import Shape, requests

_CONFIG = """
tenant_attribute = "service.namespace"
[tenants.a]
[tenants.b]
endpoint = "http://127.0.0.1:{b}"
[tenants.flood]
endpoint = "http://127.0.0.1:{down}"
receiver_token = "flood"
max_disk = "64MiB"
[tenants.probe]
endpoint = "{probe}"
"""


def run(directory: Path, seed: int, spans: int, flooders: int, report: Report) -> None:
    report.section("Tenants")
    workloads = {name: build(seed + number, spans) for number, name in enumerate("ab")}
    files, config = (
        {name: directory / f"tenant-{name}.jsonl" for name in workloads},
        directory / "tenants.toml",
    )
    with ExitStack() as stack:
        port, down = (stack.enter_context(held_port()) for _ in range(2))
        second, probed = Server(port, files["b"]), stack.enter_context(closing(RecordingBackend()))
        stack.callback(second.stop)
        config.write_text(_CONFIG.format(b=port, down=down, probe=probed.url))
        waits = "--settle", 1, "--orphan-wait", 10, "--max-wait", 10
        rig = stack.enter_context(Rig(directory / "tenants", files["a"], "--config", config, *waits))
        for server in (rig.server, second):
            server.set_mode(HEALTHY)
        rig.start()
        context, address = multiprocessing.get_context("spawn"), rig.collector.grpc_address
        stop, results = context.Event(), context.Queue()
        bodies = [of_tenant("flood", body) for body in requests(Shape(), 20_000)]
        # In a process of its own, or our threads would measure their wait for each other.
        context.Process(target=_flood, args=(address, bodies, flooders, stop, results), daemon=True).start()
        with ThreadPoolExecutor(1) as pool:
            probe = pool.submit(_probe, address, bodies[0], stop)
            try:
                for name, workload in workloads.items():
                    rig.senders.release(
                        [Request(each.signal, of_tenant(name, each.body)) for each in own]
                        for own in workload.rounds
                    )
                rig.senders.finish()
                wait_until(lambda: rig.collector.metrics()["refusing.flood"], "the flood is refused", 120)
                gauges = [f"{kind}_waiting.{name}" for kind in ("spans", "logs", "records") for name in "ab"]
                rig.wait_for_none(*gauges, seconds=120)
                is_ready = rig.collector.get("/readyz").status_code == 200
            finally:
                stop.set()
        answers, (waits_seen, dropped) = results.get(timeout=120), probe.result()
        report.note(f"{flooders} senders of the flood were answered: {dict(answers)}")
        report.check(is_ready, "the collector stayed ready")
        longest = max(waits_seen)
        report.check(longest < 1, f"another tenant's longest wait, of {len(waits_seen)}: {longest:.2f} s")
        metrics = rig.wait_for_none("spans_waiting.probe", "records_waiting.probe", seconds=60)
        arrived = sum(record["kind"] == "step" for record in probed.records)
        report.check(arrived == len(waits_seen), f"{arrived} of those spans are at that tenant's backend")
        lost = metrics["spans_lost_total.quota.flood"]
        report.check(lost == dropped > 0, f"{dropped} spans dropped from mixed requests, {lost:.0f} counted")
        for name, workload in workloads.items():
            audit.check_counters(
                {k: v for k, v in metrics.items() if k.endswith(f".{name}")}, workload, report
            )
            audit.audit(files[name], workload, report)


def _flood(
    address: str, bodies: list[bytes], senders: int, stop: Event, results: "Queue[Counter[str]]"
) -> None:
    with ThreadPoolExecutor(senders) as pool:
        each = pool.map(lambda number: _send_until(address, bodies, number, stop), range(senders))
        results.put(sum(each, Counter()))


def _send_until(address: str, bodies: list[bytes], number: int, stop: Event) -> Counter[str]:
    """Half of the senders show the tenant's token, and half are known only by their spans."""
    answers, token = Counter[str](), (("authorization", "Bearer flood"),) * (number % 2)
    with _channel(address) as channel:
        export: Any = channel.unary_unary(f"/{TRACES.service}/Export")
        while not stop.wait(0.05):
            try:
                export(bodies[(number + answers.total()) % len(bodies)], metadata=token, timeout=60)
                answers["OK"] += 1
            except grpc.RpcError as error:
                answers[error.code().name] += 1
    return answers


def _probe(address: str, flooding: bytes, stop: Event) -> tuple[list[float], int]:
    """Each span's wait until it is taken, and the flood's spans that were dropped from the same requests."""
    waits: list[float] = []
    dropped = 0
    with _channel(address) as channel:
        export: Any = channel.unary_unary(f"/{TRACES.service}/Export")
        while not stop.wait(0.05):
            body = of_tenant("probe", request(span(1, trace=len(waits) + 1))) + flooding * (len(waits) % 2)
            began, reply = time.monotonic(), None
            while reply is None:
                try:
                    reply = export(body, timeout=60)
                except grpc.RpcError:
                    time.sleep(1)  # As it was told to.
            waits.append(time.monotonic() - began)
            dropped += TRACES.response.FromString(reply).partial_success.rejected_spans
    return waits, dropped


def _channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(
        address, [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    )
