"""The report's money, its advice, and its use as a gate."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.otlp import request, span
from support.program import run_python
from support.stored import files_fixture  # noqa: F401
from tests.retry_traces import Trace

FAILS = ["Timeout"] * 3


def body(traces):
    return request(*(each for trace in traces for each in trace.spans()))


def report(files, traces, *flags):
    return json.loads(files.run("report", body(traces), flags=["--json", *flags]).out)


def chat(model, tokens=1000, **more):
    return {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens} | more


def test_cost_is_the_spans_own_then_the_users_then_the_listed(files):
    cached = {"gen_ai.usage.cache_read.input_tokens": 400}
    calls = {
        "own": chat("gpt-4o", **{"gen_ai.usage.cost": 0.5}),
        "listed": chat("gpt-4o", **cached),
        "set": chat("Ours-7b", **cached),
        "unknown": chat("theirs"),
    }
    traces = [Trace(n).retry(name, ["Bad", None], attributes=calls[name]) for n, name in enumerate(calls, 1)]
    config = files.write("prices.toml", '[prices."ours-*"]\ninput = 10\ncache_read = 1')
    reported = report(files, traces, "--config", config, "--sort", "Cost")
    wasted = [(row["name"], row["wasted_usd"], row["unpriced_tokens"]) for row in reported["operations"][:4]]
    assert wasted == [("own", 0.5, 0), ("set", 0.0064, 0), ("listed", 0.002, 0), ("unknown", 0, 2000)]
    assert reported["unpriced_models"] == ["theirs"]


def test_the_worst_waster_of_tokens_is_in_the_table_whatever_its_time(files):
    slow = [Trace(n).retry(f"job {n}", ["Busy", None], pause=900) for n in range(1, 30)]
    costly = Trace(99).retry("costly", ["Bad", None], pause=1, attributes=chat("gpt-4o"))
    assert b"costly" in files.run("report", body([*slow, costly])).out


def test_a_hedge_that_lost_is_no_failure_and_wastes_no_time(files):
    key = {"otel_bridge.retry_key": "k"}
    spans = span(1, end=999), span(2, 1, "get", 10, 200, key), span(3, 1, "get", 110, 201, key, failed=True)
    totals = json.loads(files.run("report", request(*spans), flags=["--json"]).out)["totals"]
    assert [totals[key] for key in ("recovered", "gave_up", "failed_attempts", "wasted_us")] == [1, 0, 0, 0]


def test_steps_that_will_run_again_have_not_given_up(files):
    traces = [Trace(n).retry("ship", FAILS, attributes={"job.will_retry": True}) for n in range(1, 9)]
    reported = report(files, traces)
    assert (reported["totals"]["pending"], reported["totals"]["gave_up"], reported["findings"]) == (8, 0, [])


def test_hidden_retries_are_not_called_none(files):
    printed = files.run("report", request(span(1, attributes={"retry_attempts": 2}))).out
    assert b"2 retries happened inside spans" in printed and b"No step was retried" not in printed


def test_a_wait_inside_an_attempts_span_is_a_backoff(files):
    def attempt(trace, parent):
        trace.retry("forward", ["Busy"], parent)
        trace.now += 100

    traces = [
        t.retry("Retry", FAILS, pause=0, inside=lambda at, t=t: attempt(t, at)) for t in map(Trace, (1, 2))
    ]
    assert "no_backoff" not in [finding["kind"] for finding in report(files, traces)["findings"]]


def test_a_call_is_named_by_the_server_that_any_attempt_reached(files):
    get = {"http.request.method": "GET", "url.full": "http://10.0.0.7/items/5"}
    calls = span(1, end=99), span(2, 1, "GET", attributes=get, failed=True), span(3, 1, "GET", attributes=get)
    served = request(span(4, 3, "GET /items/{id}", kind=2), resource={"service.name": "stock"})
    reported = json.loads(files.run("report", request(*calls), served, flags=["--json"]).out)
    assert reported["operations"][0]["name"] == "GET /items/{id} at stock"


def test_a_storms_advice_keeps_the_layer_that_recovers(files):
    storms = [Trace(n).nested(("order", FAILS), ("query", FAILS)) for n in range(1, 7)]
    helped = Trace(9).nested(("order", [None]), ("query", ["Timeout", None]))
    storm = report(files, [*storms, helped])["findings"][0]
    assert storm["advice"].startswith("Retry only in query [app]. That would have saved 36 of 54 calls.")
    assert [layer["recovered"] for layer in storm["layers"]] == [0, 1]
    assert report(files, storms[:2])["findings"][0]["advice"] is None


def test_attempts_past_the_third_that_never_recover(files):
    outcomes = [["Busy"] * 6] * 10 + [["Busy", "Busy", None]] * 5
    [finding] = report(files, [Trace(n).retry("sync", each) for n, each in enumerate(outcomes, 1)])[
        "findings"
    ]
    assert (finding["kind"], finding["max_attempts"], finding["calls_saved"]) == ("excess_attempts", 3, 30)
    assert finding["advice"] == "Stop after 3 attempts. That would have saved 30 calls, 1.65 s."


def day(traces, one_in, tokens=100, pause=50):
    outcomes = ([None] if n % one_in else ["Busy", None] for n in range(traces))
    return [
        Trace(n).retry("ask", each, pause=pause, attributes=chat("m", tokens))
        for n, each in enumerate(outcomes, 1)
    ]


@pytest.mark.parametrize(
    ("after", "status", "said"),
    [
        (day(500, 10, pause=900), 0, "Nothing is clearly"),
        (day(100, 8), 0, "Nothing is clearly"),
        (day(100, 3), 3, "Worse: ask [app] went from 0.10 to 0.34 retries a step."),
        (day(100, 10, tokens=900), 3, "Worse: ask [app] went from 10.00 to 90.00 wasted tokens a step."),
        (day(100, 1000), 0, "Better: ask [app]"),
    ],
)
def test_only_a_clear_rise_for_each_step_fails_the_gate(files, after, status, said):
    baseline = files.write("before.json", json.dumps(report(files, day(100, 10))).encode("utf-16"))
    outcome = files.run("report", body(after), flags=["--baseline", baseline, "--fail-on", "regression"])
    assert (outcome.status, said in outcome.out.decode()) == (status, True)


def test_a_mock_on_another_port_is_the_same_operation(files):
    def against(*ports, outcomes=("Busy", None)):
        calls = ({"http.request.method": "GET", "url.full": f"http://127.0.0.1:{port}/a"} for port in ports)
        return [Trace(n).retry("GET", outcomes, attributes=call) for n, call in enumerate(calls, 1)]

    before = report(files, against(4001, 4002))
    assert [row["name"] for row in before["operations"] if row["retried"]][:1] == ["GET 127.0.0.1:4001/a"]
    flags = "--baseline", files.write("before.json", json.dumps(before)), "--fail-on", "regression"
    assert files.run("report", body(against(5001, 5002, 5003)), flags=flags).status == 0
    assert files.run("report", body(against(5001, outcomes=FAILS)), flags=flags).status == 3


@pytest.mark.parametrize(
    ("kind", "status"), [("storm", 3), ("no_backoff", 0), ("regression", 2), ("rain", 2)]
)
def test_a_kind_of_finding_fails_the_gate(files, kind, status):
    traces = [Trace(1).nested(("order", FAILS), ("query", FAILS))]
    assert files.run("report", body(traces), flags=["--fail-on", kind]).status == status


def test_several_processes_append_to_one_file(files):
    file = files.write("my graphs #1.jsonl", '{"kind": "ste')
    code = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from otel_bridge import ExecutionGraphExporter
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ExecutionGraphExporter()))
for _ in range(25):
    provider.get_tracer("app").start_span("job", attributes={"text": "x" * 200_000}).end()
"""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_python("-c", code, OTEL_BRIDGE_ENDPOINT=f"file:{file}"), range(4)))
    outcome = files.run("report", file, flags=["--json"])
    assert (json.loads(outcome.out)["graphs"], "1 fault" in outcome.err) == (100, True)
