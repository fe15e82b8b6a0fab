"""Imports from a real Zipkin on a real Cassandra, whose searches count spans against the limit."""

import json
import random
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from support.go_collector import TOOLS
from support.histories import HOUR, span_ids, trace
from support.ports import held_port
from support.program import run
from support.real_stores import Zipkin
from support.waiting import eventually

_OPENED = "java.io java.lang java.lang.reflect java.nio java.util java.util.concurrent sun.nio.ch"
_OPENED += " java.util.concurrent.atomic jdk.internal.misc jdk.internal.ref jdk.internal.reflect"


@pytest.fixture
def cassandra(tmp_path):
    with ExitStack() as stack:
        gossip, port = (stack.enter_context(held_port()) for _ in range(2))
        provider = "org.apache.cassandra.locator.SimpleSeedProvider"
        config = {
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "10s",
            "seed_provider": [{"class_name": provider, "parameters": [{"seeds": f"127.0.0.1:{gossip}"}]}],
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": gossip,
            "native_transport_port": port,
            "sasi_indexes_enabled": True,
            "write_request_timeout": "60s",
            "read_request_timeout": "60s",
        }
        (tmp_path / "cassandra.yaml").write_text(json.dumps(config))
        command = [
            *("java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dcassandra-foreground=yes"),
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED.split()),
            "--add-exports=java.rmi/sun.rmi.registry=ALL-UNNAMED",
            f"-javaagent:{next(TOOLS.glob('cassandra/lib/jamm-*.jar'))}",
            *(f"-Dcassandra.config=file://{tmp_path}/cassandra.yaml", f"-Dcassandra.storagedir={tmp_path}"),
            *("-cp", f"{TOOLS}/cassandra/lib/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]
        log = stack.enter_context((tmp_path / "cassandra.log").open("wb"))
        process = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)

        def listens():
            assert process.poll() is None, (tmp_path / "cassandra.log").read_text()[-3000:]
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(listens, 300)
        yield f"127.0.0.1:{port}"


def test_traces_of_1_to_200_spans_are_all_read(cassandra, tmp_path):
    draw, now, traces = random.Random(1), time.time_ns() // 1000, []
    for number in range(1000):
        # Half of them start within ten seconds.
        start = now - HOUR - draw.randrange(HOUR if number % 2 else 10**7)
        traces.append(
            trace(number, start, draw.choices(("shop", "stock"), k=draw.choice((1, 2, 10, 10, 50, 200))))
        )
    with Zipkin(tmp_path, STORAGE_TYPE="cassandra3", CASSANDRA_CONTACT_POINTS=cassandra) as store:
        store.fill(traces, at_once=200)
        recent, everything = run("convert", store.operand, "--since", "1d"), run("convert", store.operand)
    records = map(json.loads, recent.stdout.splitlines())
    assert recent.returncode == 0, recent.stderr
    assert sorted(record["name"] for record in records if record["kind"] == "step") == span_ids(traces)
    assert (everything.returncode, b"only the last 3 days" in everything.stderr) == (1, True)
