"""Reading stores, against servers that answer as documented. `tests/stores` has the real ones."""

import contextlib
import json
import os
import pty
import random
import re
import signal
import subprocess
import time

import pytest

from collector.history import summary
from collector.history.stores import client, walk
from support.backend import Answer
from support.fake_stores import Jaeger, OlderJaeger, OlderTempo, Tempo, Zipkin, ZipkinOnCassandra, as_json
from support.histories import (
    EPOCH,
    HOUR,
    SECOND,
    history,
    jaeger_trace,
    resource_spans,
    span_ids,
    time_of,
    trace,
)
from support.ports import held_port
from support.program import COMMAND, environment
from support.stored import files_fixture  # noqa: F401
from support.waiting import eventually

ALL = Zipkin, ZipkinOnCassandra, Jaeger, OlderJaeger, Tempo, OlderTempo
DAY = "--since", time_of(EPOCH), "--until", time_of(EPOCH + 24 * HOUR)
FEW = list(history(30))


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """A limit of 20 makes small histories large."""
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.001)
    for module in ("api", "windows"):
        monkeypatch.setattr(f"collector.history.stores.{module}.LIMIT", 20)


@pytest.fixture
def store():
    started = []

    def start(kind, traces, **limits):
        started.append(kind(traces, **limits))
        return started[-1]

    yield start
    for each in started:
        each.stop()


def convert(files, *arguments):
    return files.convert(flags=arguments)


def incomplete(outcome):
    return re.findall("incomplete: (.*)", outcome.err)


@pytest.mark.parametrize("kind", ALL)
def test_every_trace_is_taken_once(files, store, kind):
    traces = list(history(120, burst=40))
    running = store(kind, traces)
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (0, span_ids(traces))
    assert outcome.out.count(b'"trace-open"') == 120
    assert "read 360 spans of 120 traces: 360 attempts in 120 graphs" in outcome.err
    assert f"searched {running.operand} from {DAY[1]} to {DAY[3]}" in outcome.err
    assert not re.search("duplicate|WARNING|ERROR", outcome.err)


@pytest.mark.parametrize("kind", ALL)
def test_traces_on_the_edges_of_windows_are_found(files, store, kind):
    edges = (EPOCH + hours * HOUR + shift for hours in range(25) for shift in (-1, 0, 1, 999))
    traces = [trace(number, start, ["shop"]) for number, start in enumerate(edges)]
    outcome = convert(files, store(kind, traces).operand, *DAY)
    assert outcome.names == span_ids(each for each in traces if EPOCH <= each[0].start < EPOCH + 24 * HOUR)


@pytest.mark.parametrize("kind", [*ALL, None])
def test_whole_traces_are_selected_by_start_and_service(files, store, kind):
    since, until = EPOCH + HOUR, EPOCH + 2 * HOUR
    wanted = [trace(1, since, ["shop", "pay"]), trace(2, until - 1, ["shop", "pay"], gap=60 * SECOND)]
    others = [trace(3, since - 1, ["shop", "pay"]), trace(4, until, ["pay"]), trace(5, since, ["shop"])]
    if kind:
        operand = store(kind, wanted + others).operand
    else:
        spans = [span for spans in wanted + others for span in spans]
        operand = files.write("all", {"resourceSpans": resource_spans(spans)})
    outcome = convert(
        files, operand, "--since", time_of(since), "--until", time_of(until), "--service", "pay"
    )
    assert (outcome.status, outcome.names) == (0, span_ids(wanted))
    assert kind or "4 spans of 3 traces not selected" in outcome.err


def test_selecting_nothing_is_a_failure(files, store):
    file = files.write("one", {"resourceSpans": resource_spans(FEW[0])})
    for operand, words in ((file, "select none"), (store(Zipkin, FEW).operand, "found no traces")):
        outcome = convert(files, operand, "--since", "1h")
        assert (outcome.status, outcome.out) == (1, b"")
        assert words in outcome.err


def test_an_age_counts_back_from_now_and_no_since_takes_everything(files, store):
    now = time.time_ns() // 1000
    recent, old = trace(101, now - 300 * SECOND), trace(102, now - HOUR)
    operand = store(Zipkin, [recent, old, *FEW]).operand
    assert convert(files, operand, "--since", "10m").names == span_ids([recent])
    assert convert(files, operand, "--since", "2h", "--until", "10m").names == span_ids([old])
    assert convert(files, operand).names == span_ids([recent, old, *FEW])


def test_no_claim_is_made_for_the_seconds_that_tempo_hides(files, store):
    now = time.time_ns() // 1000
    outcome = convert(files, store(Tempo, [trace(1, now - 90 * SECOND)]).operand, "--since", "5m")
    assert outcome.status == 0
    assert re.search(r"searched .* to (\S+)", outcome.err)[1] <= time_of(time.time_ns() // 1000 - 30 * SECOND)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["zipkin+http://x", "--since", "1750000000"], "expected an age"),
        (["zipkin+http://x", "--since", "1h", "--until", "2h"], "must be before until"),
        (["http://user:hunter2@x"], "a store is jaeger+URL"),
        (["jaeger+x:16686"], "a store is jaeger+URL"),
    ],
)
def test_wrong_arguments(files, arguments, words):
    outcome = convert(files, *arguments)
    assert (outcome.status, words in outcome.err, "hunter2" in outcome.err) == (2, True, False)


@pytest.mark.parametrize("kind", [Zipkin, Jaeger, Tempo])
@pytest.mark.parametrize("limits", [{"cap": 7}, {"max_limit": 7}], ids=str)
def test_a_store_with_a_lower_limit_of_its_own(files, store, kind, limits):
    traces = list(history(80, length=3 * HOUR))
    outcome = convert(files, store(kind, traces, **limits).operand, *DAY)
    assert (outcome.status, outcome.names) == (0, span_ids(traces))


@pytest.mark.parametrize("kind", [ZipkinOnCassandra, OlderJaeger])
@pytest.mark.parametrize("seed", range(4))
def test_a_store_that_counts_spans_against_the_limit(files, store, kind, seed):
    draw = random.Random(seed)
    shapes = ((draw.choice((1, 2, 10, 70, 200)), draw.choice((1, 1000, SECOND))) for _ in range(40))
    traces = [
        trace(number, EPOCH + draw.randrange(10 ** (5 + seed)), ["shop"] * size, gap=gap)
        for number, (size, gap) in enumerate(shapes)
    ]
    outcome = convert(files, store(kind, traces).operand, *DAY)
    assert (outcome.status, outcome.names) == (0, span_ids(traces))


@pytest.mark.parametrize(("since", "status"), [("3d", 0), ("5d", 1)])
def test_a_range_past_cassandras_index_is_named(files, store, since, status):
    running = store(ZipkinOnCassandra, [trace(1, time.time_ns() // 1000 - HOUR)])
    health = as_json({"zipkin": {"details": {"CassandraStorage{contactPoints=db}": {"status": "UP"}}}})
    running.fault = lambda request: request.path == "/health" and health
    outcome = convert(files, running.operand, "--since", since)
    assert (outcome.status, "only the last 3 days" in outcome.err, len(outcome.names)) == (status, status, 3)


@pytest.mark.parametrize("kind", [Zipkin, Jaeger, OlderJaeger])
def test_a_fetch_that_gives_less_than_the_search_is_named_and_made_up(files, store, kind):
    running = store(kind, FEW)
    whole = running.by_ids
    running.by_ids = lambda ids: [spans[:2] if spans == FEW[3] else spans for spans in whole(ids)]
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names, "duplicate" in outcome.err) == (1, span_ids(FEW), False)
    assert "fewer spans than the search" in incomplete(outcome)[0]


def test_tempo_is_asked_for_unpruned_traces_within_their_times(files, store):
    running = store(Tempo, FEW[:1])
    assert "cuts attributes at 2,048 bytes" in convert(files, running.operand, *DAY).err
    [query] = [request.query for request in running.requests if "/traces/" in request.path]
    assert (
        int(query["start"]) < FEW[0][0].start / SECOND < int(query["end"]) < int(query["start"]) + 3 * 86400
    )
    assert query["span_pruning"] == "false"


def test_a_growing_store_is_not_taken_for_a_capped_one(files, store):
    traces = [trace(number, EPOCH + number // 3 * SECOND) for number in range(6)]
    running, late = store(Zipkin, traces), trace(9, EPOCH + 5 * HOUR)

    def grow(_):
        if len(running.requests) == 3:
            running.traces[late[0].trace_id] = late

    running.fault = grow
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (0, span_ids([*traces, late]))
    assert min(request.search.limit for request in running.requests if request.search) == 20


@pytest.mark.parametrize("kind", [Zipkin, Jaeger, Tempo])
def test_a_window_that_cannot_be_split_is_named(files, store, kind):
    crowd = [trace(100 + number, EPOCH + HOUR + 500, ["shop"]) for number in range(50)]
    outcome = convert(files, store(kind, [*FEW, *crowd], max_limit=30).operand, *DAY)
    [mark] = incomplete(outcome)
    assert outcome.status == 1
    assert re.search(r"from \S+T16:06:(39|40)\S* to \S+T16:06:4[01]\S*: the window cannot be split", mark)
    assert set(span_ids(FEW)) < set(outcome.names)
    assert "nothing lost" not in outcome.err


def test_a_large_trace_is_not_read_again_and_again(files, store):
    running = store(OlderJaeger, [trace(1, EPOCH, ["shop"] * 1500), trace(2, EPOCH + 5)])
    assert len(convert(files, running.operand, *DAY).names) == 1503
    assert len(running.requests) < 30


@pytest.mark.parametrize("kind", [Zipkin, Tempo])
def test_a_window_that_keeps_failing_is_named_and_the_rest_is_read(files, store, kind):
    running, start, end = store(kind, FEW), EPOCH + 5 * HOUR, EPOCH + 9 * HOUR

    def fault(request):
        if request.search and request.search.start < end and request.search.end > start:
            return Answer(500, b"shard failure\x1b[2J")
        return None

    running.fault = fault
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (1, span_ids(t for t in FEW if not start <= t[0].start < end))
    [mark] = incomplete(outcome)
    assert re.search(r"from \S+T20:06:(39|40)\S* to \S+T00:06:4[01]\S*: the search kept failing.*shard", mark)
    assert "\x1b" not in outcome.err


def test_a_service_whose_searches_all_fail_does_not_stop_the_others(files, store):
    running = store(Jaeger, FEW)
    running.fault = lambda request: request.query.get("query.service_name") == "stock" and Answer(500)
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (1, span_ids(FEW))
    assert f"service stock, from {DAY[1]}" in incomplete(outcome)[0]


@pytest.mark.parametrize("kind", [Zipkin, Jaeger, Tempo])
def test_a_busy_store_loses_nothing(files, store, kind):
    running = store(kind, FEW)
    answers = {1: Answer(503), 3: Answer(429), 4: Answer(502, b"<html>"), 9: Answer(200, b'{"resul')}
    running.fault = lambda _: answers.get(len(running.requests) % 11)
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (0, span_ids(FEW))


def test_retry_after_is_honoured_and_few_requests_run_at_once(files, store):
    running, times = store(Tempo, [trace(number, EPOCH + number * SECOND) for number in range(12)]), []

    def fault(_):
        times.append(time.monotonic())
        time.sleep(0.01)
        return Answer(429, headers={"Retry-After": "1"}) if len(times) == 1 else None

    running.fault = fault
    assert convert(files, running.operand, *DAY).status == 0
    assert times[1] - times[0] >= 1
    assert running.most_at_once <= 4


def replacing(running, spans, answer):
    running.fault = lambda request: answer if spans[0].trace_id.lstrip("0") in request.path else None


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (
            as_json({"trace": {"resourceSpans": resource_spans(FEW[0][:1])}, "status": "PARTIAL"}),
            "Tempo marked the trace PARTIAL",
        ),
        (as_json({"trace": {}}), "a search lists it, but it is not found"),
        (Answer(500, b"bad block"), "fetching it kept failing: it answered 500 with bad block"),
    ],
)
def test_a_trace_that_tempo_cannot_give_whole_is_named(files, store, answer, words):
    replacing(running := store(Tempo, FEW), FEW[0], answer)
    outcome = convert(files, running.operand, *DAY)
    [mark] = incomplete(outcome)
    assert (outcome.status, words in mark, FEW[0][0].trace_id.lstrip("0") in mark) == (1, True, True)
    assert set(span_ids(FEW[1:])) <= set(outcome.names)


def test_jaegers_truncation_warning_is_named(files, store):
    resources = resource_spans(FEW[0][:1])
    warnings = {"arrayValue": {"values": [{"stringValue": "trace has more than 1 spans"}]}}
    resources[0]["scopeSpans"][0]["spans"][0]["attributes"] = [{"key": "@jaeger@warnings", "value": warnings}]
    replacing(running := store(Jaeger, FEW), FEW[0], as_json({"result": {"resourceSpans": resources}}))
    outcome = convert(files, running.operand, *DAY)
    assert outcome.status == 1
    assert f"trace {FEW[0][0].trace_id}: Jaeger truncated it" in incomplete(outcome)[0]


def test_traces_that_jaeger_finds_only_by_search_are_taken_from_it(files, store):
    running = store(Jaeger, FEW)
    running.by_ids = lambda _: []
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.names) == (1, span_ids(FEW))
    assert all("max-span-age" in mark for mark in incomplete(outcome))


def test_a_trace_is_the_same_alone_and_among_others(files, store):
    """Else a resumed import could conflict with itself. Older Jaegers adjust traces on one route only."""
    running = store(OlderJaeger, [trace(number, EPOCH + number) for number in range(3)])
    adjusted = as_json({"data": [jaeger_trace([span._replace(duration=1) for span in trace(0, EPOCH)])]})
    running.fault = lambda request: request.path.startswith("/api/traces/") and adjusted
    alone = convert(files, running.operand, "--since", time_of(EPOCH), "--until", time_of(EPOCH + 1))
    assert alone.graph.steps == convert(files, running.operand, *DAY).graphs[alone.graph.id].steps


def test_tempos_unfinished_search_is_named(files, store):
    running = store(Tempo, FEW)
    unfinished = as_json({"metrics": {"completedJobs": 1, "totalJobs": 3}})
    running.fault = lambda request: request.search and unfinished
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, len(incomplete(outcome))) == (1, 1)
    assert "completed 1 of its 3 search jobs" in outcome.err


def test_many_marks_are_all_named(files, store, monkeypatch):
    monkeypatch.setattr(summary, "_NAMED_AT_THE_END", 5)
    running = store(Tempo, FEW)
    running.by_ids = lambda _: []
    marks = incomplete(convert(files, running.operand, *DAY))
    assert (len(marks), marks[-1]) == (31, "25 more, which were named as they were found")


@pytest.mark.parametrize("kind", [Zipkin, Jaeger, Tempo])
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(200, b"<html>Sign in</html>"), "URL"),
        (as_json({"error": "no"}), "URL"),
        (Answer(404, b"not here"), "URL"),
        (Answer(302, headers={"Location": "/login?token=hunter2"}), "redirect to /login,"),
        (Answer(401, b"no org id"), "check source-headers"),
    ],
)
def test_what_is_no_store_is_a_quick_failure(files, store, kind, answer, words):
    running = store(kind, FEW)
    running.fault = lambda _: answer
    outcome = convert(files, running.operand, *DAY)
    assert (outcome.status, outcome.out, words in outcome.err) == (1, b"", True)
    assert len(running.requests) < 10


def test_a_store_that_is_not_there(files):
    with held_port() as port:
        outcome = convert(files, f"jaeger+http://127.0.0.1:{port}", *DAY)
    assert (outcome.status, "cannot connect" in incomplete(outcome)[0]) == (1, True)


def test_each_side_gets_only_its_own_credentials(files, store, backend):
    running = store(Tempo, FEW)
    running.fault = lambda request: len(running.requests) == 2 and Answer(500, str(request.headers).encode())
    flags = ["--endpoint", backend.url, "--api-key", "backend-key", "--data-dir", files.folder / "data"]
    flags += ["--source-headers", "X-Scope-OrgID=tenant-7", "--log-level", "debug"]
    operand = running.operand.replace("//", "//me:hunter2@") + "/?token=sesame"
    outcome = files.run("import", flags=[operand, *DAY, *flags])
    assert (outcome.status, "[secret]" in outcome.err) == (0, True)
    assert not re.search("tenant-7|hunter2|sesame|bWU6", outcome.err)
    sent = {
        (r.headers["Authorization"], r.headers["X-Scope-OrgID"], r.query["token"]) for r in running.requests
    }
    assert sent == {("Basic bWU6aHVudGVyMg==", "tenant-7", "sesame")}
    assert not any("X-Scope-OrgID" in post["headers"] for post in backend.posts)


def test_a_store_is_reached_through_the_proxy_variables(files, store, monkeypatch):
    proxy = store(Zipkin, FEW)
    monkeypatch.setenv("HTTP_PROXY", proxy.operand.removeprefix("zipkin+"))
    assert convert(files, "zipkin+http://zipkin.invalid", *DAY).names == span_ids(FEW)


def test_a_service_name_stays_text_in_a_query(files, store):
    odd = trace(99, EPOCH, ['a"} || {\\ & é'])
    running = store(Tempo, [odd, *FEW])
    assert convert(files, running.operand, *DAY, "--service", odd[0].service).names == span_ids([odd])


def test_stores_and_files_are_assembled_together(files, store):
    first, second = store(Zipkin, [each[:1] for each in FEW]), store(Tempo, [each[1:2] for each in FEW])
    file = files.write("rest", {"resourceSpans": resource_spans([each[2] for each in FEW])})
    outcome = convert(files, first.operand, second.operand, file, *DAY)
    assert (outcome.status, outcome.names, len(outcome.graphs)) == (0, span_ids(FEW), 30)


def test_show_draws_a_store(files, store):
    outcome = files.run("show", flags=[store(Zipkin, FEW).operand, *DAY])
    assert outcome.status == 0
    assert all(name.encode() in outcome.out for name in span_ids(FEW))


def import_flags(running, backend, folder):
    return [
        running.operand,
        "--endpoint",
        backend.url,
        "--data-dir",
        folder / "data",
        "--give-up-after",
        "1s",
    ]


def delivered(backend):
    return sorted(step["name"] for graph in backend.graphs().values() for step in graph.steps.values())


@pytest.mark.parametrize("only_searches", [False, True])
def test_after_an_outage_the_same_command_goes_on(files, store, backend, monkeypatch, only_searches):
    monkeypatch.setattr(walk, "BATCH_TRACES", 10)
    start = time.time_ns() // 1000 - 25 * HOUR
    traces = list(history(100, start=start))
    running = store(Zipkin, traces)
    flags = [*import_flags(running, backend, files.folder), "--since", "26h"]
    backend.rejects = lambda record: record.get("name") == min(traces, key=lambda t: t[0].start)[1].id

    def go_down(request):
        if request.search and request.search.start > start + 12 * HOUR:
            running.fault = lambda later: Answer(503) if later.search or not only_searches else None

    running.fault = go_down
    first = files.run("import", flags=flags)
    assert (first.status, "nothing was read from" in first.err, "goes on from" in first.err) == (
        1,
        True,
        True,
    )
    [saved] = (files.folder / "data/imports").iterdir()
    assert len(json.loads(saved.read_text())["progress"]["position"]["taken"]) < 30

    running.fault = None
    second = files.run("import", flags=flags)
    assert sum(record["kind"] == "trace-open" for record in backend.records) == 100
    assert "read 300 spans of 100 traces" in second.err
    assert "delivered 299 attempts" in second.err
    assert (second.status, "1 record rejected in an earlier run" in second.err) == (1, True)
    assert not saved.exists()


def stop_halfway(running, command, number):
    """The store is slow until some progress is saved."""
    folder = command[command.index("--data-dir") + 1]
    running.fault = lambda _: time.sleep(0.2)
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: any(folder.glob("imports/*.json")))
            process.send_signal(number)
            return process.communicate(timeout=60)[1], process.returncode
        finally:
            process.kill()
            running.fault = None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_after_a_signal_the_same_command_goes_on(files, store, backend, number):
    traces = list(history(200))
    running = store(Tempo, traces)
    flags = [*import_flags(running, backend, files.folder), *DAY]
    log, status = stop_halfway(running, [*COMMAND, "import", *flags], number)
    assert (status, "goes on from here" in log) == ((130, True) if number == signal.SIGINT else (-9, False))
    outcome = files.run("import", flags=flags)
    assert (outcome.status, delivered(backend)) == (0, span_ids(traces))
    assert all(words in outcome.err for words in ("going on", "of 200 traces", "delivered 600 attempts"))


@pytest.mark.parametrize("change", [["--source-headers", "tenant=b"], ["--filter-names", "x"], "damage"])
def test_progress_is_used_only_whole_and_by_the_same_command(files, store, backend, change):
    running = store(Zipkin, FEW)
    flags = [*import_flags(running, backend, files.folder), *DAY]
    running.fault = lambda request: request.search and request.search.start > EPOCH + 2 * HOUR and Answer(401)
    assert files.run("import", flags=flags).status == 1
    [saved] = (files.folder / "data/imports").iterdir()
    if change == "damage":
        saved.write_bytes(saved.read_bytes()[:40])
    running.fault = None
    outcome = files.run("import", flags=[*flags, *([] if change == "damage" else change)])
    assert (outcome.status, "going on" in outcome.err, delivered(backend)) == (0, False, span_ids(FEW))


def test_nothing_is_marked_as_done_before_the_backend_has_it(files, store, backend):
    flags = [*import_flags(store(Zipkin, FEW), backend, files.folder), *DAY]
    backend.fault = lambda records, _: Answer(503) if records[0]["kind"] != "trace-open" else None
    assert files.run("import", flags=flags).status == 1
    backend.fault = None
    assert (files.run("import", flags=flags).status, delivered(backend)) == (0, span_ids(FEW))


def test_an_import_runs_where_it_cannot_save_progress(files, store, backend):
    files.write("data", "a file in the folder's place")
    outcome = files.run("import", flags=[*import_flags(store(Zipkin, FEW), backend, files.folder), *DAY])
    assert (outcome.status, outcome.err.count("cannot save progress")) == (0, 1)


def test_a_terminal_shows_the_time_left(store):
    running = store(Tempo, list(history(100)))
    running.fault = lambda _: time.sleep(0.1)
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "convert", running.operand, *DAY], b""
    variables = environment(TERM="xterm")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=variables) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    assert process.returncode == 0
    assert re.search(rb"searching[^\r]* [1-9]\d?%[^\r]*\d:\d\d:\d\d", shown)


def test_report_reads_a_store(files, store):
    outcome = files.run("report", flags=[store(Zipkin, FEW).operand, *DAY, "--json"])
    assert (outcome.status, len(json.loads(outcome.out)["operations"])) == (0, 90)
