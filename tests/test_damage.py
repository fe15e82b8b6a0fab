"""A damaged database stops the collector, and `salvage` lets it carry on with honest counts."""

import contextlib
import random
import sqlite3
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from collector.cli import main
from collector.local import retention
from collector.pipeline.backpressure import Busy
from collector.storage.database import Database
from otel_bridge.errors import BridgeError
from support import local_server as local
from support.otlp import request, span
from support.program import environment, run
from support.waiting import eventually
from tests.retry_traces import counted

BLOCK = 4096
WAY_OUT = "otel-bridge salvage --data-dir"


def spans_of(trace, size=300):
    text = random.Random(trace).randbytes(size).hex(" ")
    return [span(n, n - 1, attributes={"note": f"{n} {text}"}, trace=trace) for n in (1, 2, 3)]


def backlog(bench, size=300):
    """A stopped collector's file: 30 traces in the outbox, and 30 that wait."""
    collector = bench()
    collector.pipeline.dispatcher.stop()
    for first in (1, 31):
        collector.advance(60)
        collector.offer(*(each for trace in range(first, first + 30) for each in spans_of(trace, size)))
    collector.stop()
    return collector.directory / "collector.db"


def zero(file, offset):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(BLOCK))


def sql(file, statement, *parameters):
    with contextlib.closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def zero_root(file, table, block=0):
    [(page,)] = sql(file, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    zero(file, (page - 1) * 16384 + block * BLOCK)


def zero_rows(file, table):
    """A page's rows are at its end, and SQLite reads them as NULLs with no error."""
    zero_root(file, table, block=3)


def zero_inside(file, table):
    [(row, body)] = sql(file, f"SELECT rowid, body FROM {table} ORDER BY rowid LIMIT 1")
    middle = len(body) // 2
    damaged = body[:middle] + bytes(len(body[middle : middle + BLOCK])) + body[middle + BLOCK :]
    sql(file, f"UPDATE {table} SET body = ? WHERE rowid = ?", damaged, row)


def garble_text(file, table):
    sql(file, f"UPDATE {table} SET graph_id = CAST(x'ff1b' AS TEXT) WHERE id = 3")


def garble_number(file, table):
    sql(file, f"UPDATE {table} SET records = 'x' WHERE id = 3")


def salvage(file):
    assert main(["salvage", "--data-dir", str(file.parent)]) == 0


def finish(collector):
    for _ in range(2):
        collector.advance(1000)
    collector.deliver()
    spans, records = collector.counters.spans, collector.counters.records
    assert not collector.pipeline.store.damage
    assert (spans.waiting, spans.waiting_bytes, records.waiting, records.waiting_bytes) == (0, 0, 0, 0)
    assert spans.received == spans.placed + spans.duplicate + spans.lost.total()
    assert records.queued == records.delivered + records.lost


@pytest.mark.parametrize(
    ("damage", "table"),
    [
        (zero_root, "outbox"),
        (zero_inside, "outbox"),
        (garble_text, "outbox"),
        (garble_number, "outbox"),
        (zero_root, "chunks"),
        (zero_inside, "chunks"),
        (zero_root, "traces"),
        (zero_rows, "traces_by_due"),
    ],
)
def test_damage_stops_acknowledgements_and_fails_every_probe_until_salvaged(bench, caplog, damage, table):
    file = backlog(bench)
    damage(file, table)
    collector = bench().serve()
    collector.now += 1000
    eventually(lambda: collector.get("/healthz").status_code == 503)
    assert collector.get("/readyz").status_code == 503
    assert "otel_bridge_refusing 1" in collector.get("/metrics").text
    assert collector.post(request(span(1))).status_code == 503
    with grpc.insecure_channel(collector.grpc_address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    assert reply.status == reply.NOT_SERVING
    assert WAY_OUT in caplog.text
    collector.stop()
    with pytest.raises(BridgeError, match=WAY_OUT):
        bench()

    damaged = file.read_bytes()
    salvage(file)
    assert [kept.read_bytes() for kept in file.parent.glob("*.damaged-*[0-9]")] == [damaged]
    collector = bench()
    collector.offer(*spans_of(99))
    finish(collector)
    counters = collector.counters
    assert counters.spans.received == 183
    assert bool(counters.records.lost) == (table == "outbox")
    assert bool(counters.spans.lost["damaged"]) == (table == "chunks")


def test_zeroed_text_that_lz4_unpacks_is_not_sent_and_its_graph_reports_the_loss(bench, backend):
    file = backlog(bench, size=4000)
    zero_inside(file, "outbox")
    collector = bench()
    eventually(lambda: collector.pipeline.store.damage)
    with pytest.raises(Busy, match="damaged"):
        collector.offer(span(1))
    collector.stop()
    salvage(file)
    finish(collector := bench())
    closes = [record for record in backend.records if record["kind"] == "trace-close"]
    assert len(closes) == 60
    assert sum(close["records_lost"] for close in closes) == collector.counters.records.lost > 0


@pytest.mark.parametrize("seed", range(6))
def test_whichever_block_is_zeroed_a_salvage_saves_most_and_balances(bench, seed):
    file = backlog(bench)
    zero(file, BLOCK * random.Random(seed).randrange(4, file.stat().st_size // BLOCK))
    salvage(file)
    finish(collector := bench())
    assert collector.counters.spans.placed >= 90


@pytest.mark.parametrize(
    ("damage", "table"), [(zero_inside, "ledgers"), (zero_root, "ledgers"), (zero_root, "traces")]
)
def test_a_trace_whose_ledger_was_lost_goes_on_in_a_new_graph(bench, backend, capsys, damage, table):
    collector = bench()
    collector.offer(span(1, trace=7), span(3, 1, trace=7))
    collector.advance(60)
    collector.deliver()
    collector.stop()
    damage(file := collector.directory / "collector.db", table)
    salvage(file)
    assert "some traces are forgotten" in capsys.readouterr().err
    collector = bench()
    collector.offer(span(2, 1, trace=7))
    finish(collector)
    first, second = backend.graphs().values()
    assert first.outline() == ["0 s1", "0.0 s3"]
    assert second.outline() == ["0 (missing span) …", "0.0 s2"]


@pytest.mark.parametrize("table", ["awaited", "ledger_rows", "ledgers"])
def test_the_waiting_spans_of_a_large_trace_are_placed_after_a_salvage(bench, table):
    collector = bench()
    collector.offer(span(1), *(span(n, 1) for n in range(3, 2000)))
    collector.advance(60)
    collector.offer(span(2000, 1), *(span(n, 2, attributes={"note": "x" * 1000}) for n in range(2001, 2100)))
    collector.advance(60)
    collector.stop()
    file = collector.directory / "collector.db"
    assert sql(file, f"SELECT 1 FROM {table}")
    zero_root(file, table)
    salvage(file)
    finish(collector := bench())
    assert collector.counters.spans.placed == 2098


def test_the_rows_after_a_damaged_page_are_saved_however_high_their_ids(bench):
    file = backlog(bench)
    sql(file, "UPDATE outbox SET id = id + 1000000000")
    [(first,)] = sql(file, "SELECT body FROM outbox ORDER BY id LIMIT 1")
    sql(file, "VACUUM")
    zero(file, file.read_bytes().index(first) // 16384 * 16384)
    salvage(file)
    finish(collector := bench())
    assert 0 < collector.counters.records.lost < collector.counters.records.delivered / 4


@pytest.mark.parametrize("left", [0, 50, 16384, -40_000, -1])
def test_a_file_that_is_cut_short_never_starts_in_silence(bench, left):
    file = backlog(bench)
    file.write_bytes(file.read_bytes()[:left])
    with pytest.raises(BridgeError, match=f"(empty|cut short).*{WAY_OUT}"):
        bench()
    salvage(file)
    finish(collector := bench())
    assert collector.counters.spans.placed >= (120 if left < 0 else 0)


def test_a_sound_file_is_left_as_it_is(bench):
    file = backlog(bench)
    before = file.read_bytes()
    salvage(file)
    assert file.read_bytes() == before
    assert not list(file.parent.glob("*damaged*"))


def test_a_first_start_that_was_killed_halfway_starts_again(bench, tmp_path):
    script = """
import os, pathlib, sys
from collector.storage import database
database.migrate = lambda *_: os._exit(9)
database.Database(pathlib.Path(sys.argv[1]), [])
"""
    command = [sys.executable, "-c", script, tmp_path / "data" / "collector.db"]
    assert subprocess.run(command, env=environment()).returncode == 9
    assert bench().offer(span(1)).rejected == 0


def test_commits_ask_macos_to_flush_the_drive(tmp_path):
    with contextlib.closing(Database(tmp_path / "collector.db", ["CREATE TABLE t (c)"])) as database:
        assert database.pragma("fullfsync") == 1


@contextlib.contextmanager
def serving(directory, **settings):
    served = local.Served(directory, **settings)
    try:
        yield served
    finally:
        served.stop()


def send_graphs(served, numbers, size):
    for trace in map(local.trace_id, numbers):
        value = local.value(trace.encode() * (size // 32), trace=trace)
        served.send(value, local.step(trace=trace, slots={"input": local.handle(value)}))


def test_the_local_server_refuses_a_damaged_or_emptied_file_until_salvaged(tmp_path):
    file = tmp_path / "records.db"
    with serving(tmp_path) as served:
        send_graphs(served, range(1, 4), 1000)
    zero_root(file, "contents")
    with serving(tmp_path) as served:
        assert served.http.post("/v1/records", json=[local.value(b"new")]).status_code == 503
        assert "salvage" in served.http.get("/v1/traces").text
    salvage(file)
    with serving(tmp_path) as served:
        send_graphs(served, [4], 1000)
        assert sorted(served.listed()) == [1, 2, 3, 4]
    file.write_bytes(b"")
    with pytest.raises(BridgeError, match=f"empty.*{WAY_OUT}"):
        local.Served(tmp_path)


def test_a_salvage_removes_a_graph_with_damaged_tags_from_every_table(tmp_path):
    file = tmp_path / "records.db"
    with serving(tmp_path) as served:
        send_graphs(served, [1, 2], 1000)
    sql(file, "UPDATE graphs SET tags = zeroblob(9) WHERE id = 2")
    sql(file, "INSERT INTO services VALUES (2, 'shop')")
    salvage(file)
    assert sql(file, "SELECT graph FROM attempts UNION SELECT graph FROM services") == [(1,)]
    with serving(tmp_path) as served:
        assert served.listed() == [1]


@pytest.mark.parametrize("table", ["retry_shares", "retry_sums", "retry_subjects"])
def test_a_salvage_counts_the_retries_again(tmp_path, table):
    with serving(tmp_path) as served:
        served.send(local.failed(), local.step(attempt=1, started_us=50))
        before = counted(served.http)
    zero_root(tmp_path / "records.db", table)
    salvage(tmp_path / "records.db")
    with serving(tmp_path) as served:
        assert counted(served.http) == before and before["totals"]["wasted_us"] == 40


def test_a_much_lower_retention_size_is_reached_between_requests_with_a_small_log(tmp_path, monkeypatch):
    with serving(tmp_path) as served:
        send_graphs(served, range(1, 61), 200_000)
    remove_some, may_go_on, logs = retention.remove_some, [], []

    def on_disk():
        return sum(file.stat().st_size for file in tmp_path.glob("records.db*"))

    def slow_until_answered(*arguments):
        logs.append((tmp_path / "records.db-wal").stat().st_size)
        return remove_some(*arguments) if may_go_on or len(logs) < 3 else True

    monkeypatch.setattr(retention, "remove_some", slow_until_answered)
    with serving(tmp_path, retention_size=8 << 20) as served:
        assert len(served.listed(limit=100)) > 50
        may_go_on.append(True)
        eventually(lambda: on_disk() <= 8 << 20)
        for number in range(61, 91):
            send_graphs(served, [number], 200_000)
            assert on_disk() <= 1.05 * (8 << 20)
    assert max(logs) < 1 << 20


def change(file, table, column, old, new):
    """In the first row that has `old`. What it leaves still decodes."""
    rows = sql(file, f"SELECT CAST({column} AS BLOB), typeof({column}) FROM {table}")
    before, kind = next(row for row in rows if row[0] and old in row[0])
    statement = f"UPDATE {table} SET {column} = CAST(? AS {kind}) WHERE CAST({column} AS BLOB) = ?"
    sql(file, statement, before.replace(old, new, 1), before)


@pytest.mark.parametrize(
    ("table", "column", "old", "new"),
    [
        ("chunks", "body", b"waits", b"wrong"),
        ("traces", "trace_id", b"\0\3", b"\7\3"),
        ("ledgers", "body", b"known", b"wrong"),
        ("ledger_rows", "body", b"large", b"wrong"),
        ("outbox", "body", b"known", b"wrong"),
        ("outbox", "graph_id", b"01", b"77"),
        ("outbox", "closing_lost", b"0", b"7"),
    ],
)
def test_changed_bytes_that_still_decode_are_never_delivered(bench, backend, table, column, old, new):
    collector = bench()
    collector.pipeline.dispatcher.stop()
    collector.offer(
        span(1, 0, "known", trace=1),
        span(1, 0, "large", trace=2),
        *(span(n, 1, trace=2) for n in range(2, 3000)),
    )
    collector.advance(11)
    collector.offer(span(3000, 1, trace=2))
    collector.advance(11)
    collector.offer(span(2, 1, trace=1), span(3001, 1, trace=2), span(1, 0, "waits", trace=3))
    collector.stop()
    change(collector.directory / "collector.db", table, column, old, new)

    collector = bench()
    collector.advance(100)
    assert "is not what was stored" in str(eventually(lambda: collector.pipeline.store.damage))
    collector.stop()
    assert run("salvage", "--data-dir", collector.directory).returncode == 0
    collector = bench()
    collector.advance(1000)
    collector.deliver()
    assert (collector.pipeline.store.damage, collector.counters.spans.waiting) == (None, 0)
    assert "wrong" not in str(backend.records) and "0703" not in str(
        {r["trace_id"][-4:] for r in backend.records}
    )
