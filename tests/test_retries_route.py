"""GET /v1/retries gives what `otel-bridge report` gives for the same graphs, however they came."""

import itertools
import json
import random
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from collector.cli import main
from collector.local import store
from collector.local.retries import sums
from collector.otlp.json_reading import to_protobuf
from collector.otlp.requests import LOG_RECORDS, TRACES, split
from collector.report import summing as report_module
from collector.report.prices import price
from support import local_server as records
from support.graphs import graphs_of
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.otlp import span
from support.reference import CAPTURE_FOLDERS, needs_reference
from support.waiting import eventually
from tests.retry_traces import (
    Trace,
    counted,
    counts_in,
    independent_count,
    random_spans,
    records_of,
)

DAY = 86_400


@pytest.fixture
def report_of(tmp_path, capfd):
    def report(some_records):
        (file := tmp_path / "records.jsonl").write_text("\n".join(map(json.dumps, some_records)))
        capfd.readouterr()
        assert main(["report", "--json", str(file)]) == 0
        return json.loads(capfd.readouterr().out)

    return report


def reported(served, **query):
    reply = counted(served.http, **query)
    for key in ("retried", "recovered", "gave_up", "wasted_us", "wasted_tokens"):
        slack = len(reply["series"]) / 2 if "estimated" in reply else 0
        assert abs(sum(bucket[key] for bucket in reply["series"]) - reply["totals"][key]) <= slack
    for finding in reply["findings"]:
        assert len(finding.pop("example_steps")) == len(finding["examples"])
    return {key: value for key, value in reply.items() if key not in ("series", "uncounted")}


def iso(ms):
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds")


def starts_of(some_records):
    openings = (record for record in some_records if record["kind"] == "trace-open")
    return {
        o["trace_id"]: round(datetime.fromisoformat(o["started_at"]).timestamp() * 1000) for o in openings
    }


def operation_metrics(collector):
    collector.advance(30)
    return {
        name: value for name, value in collector.metrics().items() if re.match("operation_(?!storms)", name)
    }


def as_metrics(counts):
    metrics = {}
    for (service, name), row in counts[1].items():
        row = row | {"wasted_seconds": row["wasted_us"] / 1e6, "wasted_us": 0, "pending": 0}
        metrics |= {f"operation_{key}_total.{name}.{service or ''}": n for key, n in row.items() if n}
    return metrics


def test_the_report_the_metrics_and_the_route_agree(bench, served, report_of):
    spans = random_spans(7)
    collector = bench(endpoint=served.server.url).serve(running=False)
    collector.offer(*spans)
    collector.advance(3600)
    collector.deliver()
    report = report_of(records_of(spans))
    assert {finding["kind"] for finding in report["findings"]} == {"storm", "futile", "no_backoff"}
    assert reported(served) == report
    assert operation_metrics(collector) == as_metrics(counts_in(report))


@pytest.mark.parametrize("seed", range(3))
def test_records_in_any_order_and_batches_end_in_the_same_report(served, report_of, seed):
    sent = records_of(random_spans(seed, traces=25))
    random.Random(seed).shuffle(sent)
    for start in range(0, len(sent), 100):
        served.send(*sent[start : start + 100], *sent[:3])
        reported(served)
    assert reported(served) == report_of(sent)


@needs_reference
def test_all_three_give_the_independent_count_of_the_captures(bench, served, capfd):
    files = [file for folder in CAPTURE_FOLDERS for file in sorted(folder.glob("[0-9]*"))]
    collector = bench(endpoint=served.server.url).serve(running=False)
    for file in files:
        signal, body = LOG_RECORDS if ".logs." in file.name else TRACES, file.read_bytes()
        body = to_protobuf(signal, json.loads(body)) if file.suffix == ".json" else body
        collector.pipeline.requests.submit(split(signal, body))
        collector.advance(0)
    collector.advance(3600)
    collector.deliver()
    assert main(["convert", *map(str, files)]) == 0
    reply = reported(served)
    graphs = graphs_of(capfd.readouterr().out.encode())
    assert counts_in(reply) == independent_count(graphs)
    # The other attempts of a piece of work may be on another replica.
    assert operation_metrics(collector) == as_metrics(independent_count(graphs, joins=False))


@pytest.mark.parametrize("seed", range(4))
def test_all_three_give_the_independent_count_when_spans_come_late(bench, backend, served, report_of, seed):
    draw, collector = random.Random(seed), bench().serve(running=False)
    spans = random_spans(seed, traces=20, lost=0)
    cuts = {span.trace_id: draw.randrange(300) * 10**6 for span in spans}
    starts = {span.trace_id: span.start_time_unix_nano for span in spans if not span.parent_span_id}
    for is_late in (False, True):
        batch = (
            s for s in spans if (s.start_time_unix_nano > starts[s.trace_id] + cuts[s.trace_id]) == is_late
        )
        collector.offer(*batch)
        collector.advance(11)
        collector.metrics()
    collector.deliver()
    expected = independent_count(backend.graphs())
    served.send(*backend.records)
    assert counts_in(reported(served)) == counts_in(report_of(backend.records)) == expected
    assert operation_metrics(collector) == as_metrics(expected)


def deliveries(*outcomes):
    """Of one message, each in a trace of its own, a second apart and with a model call inside."""
    message = {"messaging.system": "sqs", "messaging.message.id": "m-1"}
    tokens = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000}
    return [
        records_of(
            [
                span(1, 0, "process", n * 1000, attributes=message, failed=failed, trace=n, kind=5),
                span(2, 1, "chat", n * 1000, attributes=tokens, trace=n),
            ]
        )
        for n, failed in enumerate(outcomes, 1)
    ]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_attempts_in_several_graphs_are_one_step_in_any_order(serve, report_of, order):
    served, graphs = serve(retention=DAY), deliveries(True, True, False)
    for place in order:
        served.now += DAY / 3
        served.send(*graphs[place])
        reply = reported(served)
    assert reply == report_of([record for graph in graphs for record in graph])
    totals = {
        "steps": 4,
        "retried": 1,
        "recovered": 1,
        "gave_up": 0,
        "wasted_us": 2 * 10**6,
        "wasted_usd": 0.005,
    }
    assert totals.items() <= reply["totals"].items()
    work_id = served.graph(records.trace_id(1))["steps"][0]["attempts"][0]["work_id"]
    assert served.listed(work_id=work_id) == [3, 2, 1]
    assert served.get(f"/v1/traces/{records.trace_id(1)}/cost")["cost_usd"] == 0.0025
    served.now += DAY / 2
    assert reported(served) == report_of([record for place in order[1:] for record in graphs[place]])


def test_new_prices_count_the_stored_graphs_again(serve):
    served = serve()
    served.send(*deliveries(False)[0])
    assert reported(served)["totals"]["cost_usd"] == 0.0025
    served.stop()
    assert reported(serve(prices=(price("model=gpt-*,input=1"),)))["totals"]["cost_usd"] == 0.001


@pytest.mark.parametrize("apart_ms", [900, 97_000, 9_000_000])
def test_a_range_has_exactly_the_graphs_that_start_in_it(served, report_of, apart_ms):
    sent, draw = records_of(random_spans(1, apart_ms=apart_ms)), random.Random(apart_ms)
    served.send(*sent)
    starts = starts_of(sent)
    for _ in range(8):
        since, until = (ms + draw.choice([0, 1]) for ms in sorted(draw.sample(sorted(starts.values()), 2)))
        inside = [record for record in sent if since <= starts[record["trace_id"]] < until]
        assert reported(served, since=iso(since), until=iso(until)) == report_of(inside)


def test_the_series_divides_the_range(served):
    served.send(*records_of(Trace(1, 61_000).retry("pay", ["Busy", None], pause=95).spans()))
    [start] = [graph["started_at"] for graph in served.get("/v1/traces")["traces"]]
    start = round(datetime.fromisoformat(start).timestamp() * 1000)
    series = counted(served.http, since=iso(start - 1_800_500), until=iso(start + 1_800_000))["series"]
    assert (series[0]["since_ms"], series[-1]["until_ms"]) == (start - 1_800_500, start + 1_800_000)
    assert [bucket["until_ms"] for bucket in series[:-1]] == [bucket["since_ms"] for bucket in series[1:]]
    minute = {"since_ms": start - start % 60_000, "until_ms": start - start % 60_000 + 60_000}
    figures = {
        "retried": 1,
        "recovered": 1,
        "gave_up": 0,
        "wasted_us": 100_000,
        "wasted_tokens": 0,
        "wasted_usd": 0,
    }
    assert [bucket for bucket in series if bucket["retried"]] == [minute | figures]


def test_graphs_far_from_the_rest_get_a_bucket_at_either_end(served):
    traces = [Trace(n, n * 60_000).retry("pay", ["Busy", None]) for n in range(1, 6)]
    sent = records_of([span for trace in traces for span in trace.spans()])
    for year, record in zip((1970, 2500), (r for r in sent if r["kind"] == "trace-open"), strict=False):
        record["started_at"] = f"{year}-01-01T00:00:00.000Z"
    served.send(*sent)
    early, *near, late = series = counted(served.http)["series"]
    assert (early["since_ms"], early["retried"], late["retried"]) == (0, 1, 1)
    assert [bucket for bucket in series if "outlying" in bucket] == [early, late]
    assert [bucket["retried"] for bucket in near if bucket["retried"]] == [1, 1, 1]
    assert [bucket["until_ms"] for bucket in series[:-1]] == [bucket["since_ms"] for bucket in series[1:]]


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"since": "9999-12-31T23:59Z"},
        {"until": "0001-01-01"},
        {"since": "0001-01-01", "until": "9999-01-01"},
    ],
)
def test_a_range_with_no_graphs_is_all_zeros(served, query):
    empty = {
        "graphs": 0,
        "totals": dict.fromkeys(report_module.KEYS, 0),
        "unpriced_models": [],
        "operations": [],
        "findings": [],
    }
    assert reported(served, **query) == empty
    assert len(counted(served.http, **query)["series"]) <= 91


@pytest.mark.parametrize("route", ["/v1/retries", "/v1/retries/operation"])
@pytest.mark.parametrize("query", [{"since": "yesterday"}, {"colour": "red"}])
def test_a_bad_query_is_refused_by_name(served, route, query):
    reply = served.http.get(route, params=query)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_query")
    assert f"`{next(iter(query))}`" in reply.json()["error"]["message"]


def test_an_operation_leads_to_its_costliest_graphs_and_steps(served):
    tokens = {"gen_ai.usage.input_tokens": 7}
    traces = [
        Trace(number).retry("pay", ["Busy", None], pause=15).retry("pay", ["Busy", None], pause=pause)
        for number, pause in ((1, 95), (2, 295), (3, 195))
    ]
    traces.append(agent := Trace(4).retry("pay", [None]))
    agent.retry("plan", ["Bad", None], inside=lambda at: agent.retry("chat", [None], at, attributes=tokens))
    served.send(*records_of([span for trace in traces for span in trace.spans()]))
    counted(served.http)

    reply = served.get("/v1/retries/operation", service="app", name="pay", limit=2)
    assert [(int(g["trace_id"], 16), g["wasted_us"]) for g in reply["traces"]] == [(2, 320_000), (3, 220_000)]
    assert reply["traces"][0]["step"] == served.graph(records.trace_id(2))["steps"][2]["path"]
    assert sum(bucket["retried"] for bucket in reply["series"]) == 6
    [chat] = served.get("/v1/retries/operation", service="app", name="chat")["traces"]
    assert (chat["trace_id"], chat["wasted_tokens"]) == (records.trace_id(4), 7)
    assert served.get("/v1/retries/operation", name="pay")["traces"] == []


def weighed(some_records, rates):
    for record in some_records:
        if record["kind"] == "trace-open" and (rate := rates[int(record["trace_id"], 16) % len(rates)]):
            record["tags"] |= {"sampling.reason": "chance", "sampling.rate": rate}
    return some_records


def test_sampled_graphs_are_weighed_and_the_reply_says_so(served, report_of):
    sent = weighed(records_of(random_spans(2)), [None, "0.25", "0.1"])
    served.send(*sent)
    reply = reported(served)
    assert reply == report_of(sent) and reply["estimated"] is True
    rates = {r["trace_id"]: r["tags"].get("sampling.rate", 1) for r in sent if r["kind"] == "trace-open"}
    assert reply["graphs"] == sum(1 / float(rate) for rate in rates.values())
    unsampled = starts_of(sent)[records.trace_id(3)]
    assert "estimated" not in reported(served, since=iso(unsampled), until=iso(unsampled + 1))


def test_removed_graphs_leave_nothing_behind(serve, report_of, tmp_path):
    served = serve(retention=DAY)
    sent = records_of(random_spans(3, apart_ms=500))
    later = [record for record in sent if int(record["trace_id"], 16) % 2]
    served.send(*weighed([record for record in sent if record not in later], ["0.3", "0.7", "0.013"]))
    served.now += DAY / 2
    served.send(*later)
    assert reported(served)["estimated"]
    served.now += DAY * 3 / 4
    assert reported(served) == report_of(later)
    served.now += DAY
    assert reported(served)["graphs"] == 0
    served.stop()
    with closing(sqlite3.connect(tmp_path / "records.db")) as sql:
        for table in ("retry_shares", "retry_sums", "retry_subjects WHERE shares OR key LIKE '%app%'"):
            assert sql.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_operations_past_the_bound_are_counted_as_one(served, report_of, monkeypatch):
    monkeypatch.setattr(report_module, "MAX_OPERATIONS", 3)
    monkeypatch.setattr(report_module, "MAX_SUBJECTS", 4)
    sent = records_of([s for n in range(1, 11) for s in Trace(n).retry(f"job {n}", ["Busy"] * 4).spans()])
    served.send(*sent)
    reply = reported(served)
    assert reply == report_of(sent) and reply["operations"][0]["name"] == "(other)"
    assert len(served.get("/v1/retries/operation", service="(other)", name="(other)")["traces"]) == 8


def test_with_no_reader_a_graph_is_counted_when_it_closes_and_again_once_it_is_quiet(served, monkeypatch):
    counted_ids, add = [], sums.add
    monkeypatch.setattr(sums, "add", lambda sql, ids, rows: counted_ids.append(ids) or add(sql, ids, rows))
    closed, still_open, later = map(records.trace_id, (1, 2, 3))
    served.send(records.step(trace=closed), records.closing(closed), records.step(trace=still_open))
    eventually(lambda: counted_ids == ["[1]"])
    served.send(records.step(records.FIRST, closed), records.step(trace=later), records.closing(later))
    eventually(lambda: counted_ids == ["[1]", "[3]"])
    served.now += 10
    eventually(lambda: counted_ids == ["[1]", "[3]", "[1,2]"])


def test_a_reader_is_told_of_graphs_that_are_not_counted_yet(served, monkeypatch):
    monkeypatch.setattr(store, "_MOST_COUNTING_SECONDS", 0)
    # They are not closed and the clock stands still, so only a reader has them counted.
    served.send(*(records.step(trace=records.trace_id(number)) for number in range(1, 301)))
    replies = [served.get("/v1/retries") for _ in range(2)]
    assert [(reply["graphs"], reply["uncounted"]) for reply in replies] == [(256, 44), (300, 0)]


@pytest.mark.parametrize(
    "logs",
    [
        b'[{"type":"sp',
        b'[{"type":"span","service":{"a":[1]},"span_id":5,"usage":{"input_tokens":"3"},"attributes":7}]',
        b'[{"type":"span","service":"a\\u0000\\"b","usage":{"input_tokens":1099511627776}}]',
        b'[{"type":"span","service":"\\ud800"}]',
        b"[" * 5000 + b"]" * 5000,
        b"\x00",
    ],
    ids=range(6),
)
def test_another_producers_values_are_read_as_the_command_reads_them(served, report_of, logs):
    value = records.value(logs, "json")
    shared = {"name": "GET", "slots": {"logs": records.handle(value), "input": records.handle(value)}}
    opening = records.opening(started_at="1931-01-01T00:00:00.000Z", tags={"service.name": "theirs"})
    attempts = (records.failed(attempt=n, started_us=n << 40, **shared) for n in range(4))
    served.send(*(sent := [opening, value, *attempts]))
    assert reported(served) == report_of(sent)


def test_the_greatest_numbers_that_a_record_may_hold_are_counted(served):
    value = records.value(b'[{"type":"span","usage":{"input_tokens":18446744073709551615}}]', "json")
    tags = {"sampling.reason": "chance", "sampling.rate": "2e-17"}
    served.send(records.opening(tags=tags), value, records.step(slots={"logs": records.handle(value)}))
    assert counted(served.http)["totals"]["input_tokens"] == pytest.approx(2**64 / 2e-17)
    for path in (records.FIRST, records.SECOND, "00000002"):
        first = records.failed(path, started_us=0, slots={"logs": records.handle(value)})
        served.send(first, records.failed(path, attempt=1, started_us=(1 << 62) - 1))
    totals = counted(served.http)["totals"]
    assert totals["wasted_us"] == pytest.approx(3 * 2**62)
    assert totals["wasted_tokens"] == pytest.approx(3 * 2**64)
