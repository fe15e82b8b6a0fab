"""`otel-bridge report`: its counts, its findings and what it prints."""

import json

import pytest

from collector.cli import main
from collector.report import summing as report_module
from support import local_server as records
from support.graphs import graphs_of
from support.otlp import request, span
from support.program import REPOSITORY, run, run_python
from support.reference import CAPTURE_FOLDERS, needs_reference
from tests.retry_traces import KEYS, Trace, counts_in, independent_count, random_spans

FAILS_THRICE = ["Timeout"] * 3


@pytest.fixture
def command(capfd):
    def run_here(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capfd.readouterr().out

    return run_here


@pytest.fixture
def file_of(tmp_path):
    def write(*items):
        """Takes traces, spans or records."""
        if isinstance(items[0], dict):
            body = "\n".join(map(json.dumps, items)).encode()
        else:
            body = request(*(s for item in items for s in (item.spans() if type(item) is Trace else [item])))
        (tmp_path / "input").write_bytes(body)
        return tmp_path / "input"

    return write


@pytest.fixture
def report(command, file_of):
    return lambda *items: json.loads(command("report", "--json", file_of(*items)))


def kinds(report):
    return [(finding["kind"], finding["name"]) for finding in report["findings"]]


@pytest.mark.parametrize("seed", range(4))
def test_random_traces_and_their_saved_records_give_the_independent_count(seed, command, file_of, tmp_path):
    file, saved = file_of(*random_spans(seed)), tmp_path / "saved.jsonl"
    saved.write_text(command("convert", file))
    reported = json.loads(command("report", "--json", file))
    assert counts_in(reported) == independent_count(graphs_of(saved.read_bytes()))
    assert all(type(reported["totals"][key]) is int and reported["totals"][key] for key in KEYS[:6])
    wasted = [row["wasted_us"] for row in reported["operations"]]
    assert wasted == sorted(wasted, reverse=True) and sum(wasted) > reported["totals"]["wasted_us"]
    assert json.loads(command("report", "--json", saved, saved)) == reported


@needs_reference
@pytest.mark.parametrize("folder", CAPTURE_FOLDERS, ids=lambda folder: folder.name)
def test_a_capture_gives_the_independent_count(folder, command):
    files = sorted(folder.glob("[0-9]*"))
    expected = independent_count(graphs_of(command("convert", *files).encode()))
    assert counts_in(json.loads(command("report", "--json", *files))) == expected


def test_three_layers_of_three_are_one_storm_of_27_calls(report):
    layers = [(name, FAILS_THRICE) for name in ("order", "charge", "query")]
    smaller = [(name, FAILS_THRICE[:2]) for name, _ in layers]
    reported = report(Trace(2).nested(*smaller), Trace(1).nested(*layers))
    [storm] = [finding for finding in reported["findings"] if finding["kind"] == "storm"]
    assert storm["layers"] == [
        {"service": "app", "name": name, "attempts": 3, "recovered": 0} for name, _ in layers
    ]
    assert (storm["calls"], storm["steps"]) == (27, 2)
    assert storm["examples"] == [records.trace_id(1), records.trace_id(2)]
    assert (
        "27 calls" in storm["text"] and "order [app] x3 > charge [app] x3 > query [app] x3" in storm["text"]
    )
    assert reported["totals"]["wasted_us"] < sum(row["wasted_us"] for row in reported["operations"])


def test_a_loop_between_the_layers_does_not_count_as_retries(report):
    trace = Trace(1)

    def items(attempt):
        for outcomes in (["Busy", None], ["Busy", "Busy", None], [None]):
            trace.nested(("item", [None]), ("call", outcomes), parent=attempt)

    [storm] = report(trace.retry("batch", ["Busy", None], inside=items))["findings"]
    assert (storm["calls"], [layer["attempts"] for layer in storm["layers"]]) == (6, [2, 3])


def test_a_step_that_is_not_retried_is_no_layer(report):
    reported = report(Trace(1).nested(("job", ["Busy", None]), ("client", [None]), ("call", ["Busy", None])))
    [storm] = reported["findings"]
    assert ([layer["name"] for layer in storm["layers"]], storm["calls"]) == (["job", "call"], 4)


def test_retries_under_only_one_attempt_do_not_multiply(report):
    trace, outcomes = Trace(1), iter([["Busy", "Busy"], [None]])
    trace.retry("job", ["Busy", None], inside=lambda attempt: trace.retry("call", next(outcomes), attempt))
    assert kinds(report(trace)) == []


def test_an_error_class_is_futile_until_one_step_recovers_from_it(report):
    traces = [Trace(n).retry("login", ["Denied"] * 2).retry("login", ["Busy", None]) for n in range(1, 6)]
    [futile] = report(*traces)["findings"]
    assert (futile["kind"], futile["error_class"], futile["steps"]) == ("futile", "Denied", 5)
    assert len(futile["examples"]) == 3
    assert kinds(report(*traces[:2])) == []
    assert kinds(report(*traces, Trace(9).retry("login", ["Denied", None]))) == []


@pytest.mark.parametrize(
    ("outcomes", "pause", "found"),
    [
        (["Busy", "Busy", None], 1, [("no_backoff", "poll")]),
        (["Busy", "Busy", None], 100, []),
        (["Busy", "Busy", None], -3, []),  # Hedged.
        (["Busy", None], 0, []),
    ],
)
def test_no_backoff_is_failing_again_without_a_pause(report, outcomes, pause, found):
    reported = report(*(Trace(n).retry("poll", outcomes, pause=pause) for n in range(1, 5)))
    assert (reported["totals"]["retried"], kinds(reported)) == (4, found)


def test_a_few_quick_retries_among_paused_ones_are_no_finding(report):
    traces = [Trace(n).retry("poll", ["Busy", "Busy", None], pause=p) for n, p in enumerate([1, 40, 90], 1)]
    assert kinds(report(*traces)) == []


def test_the_table_and_findings_show_users_text_as_text(command, file_of):
    name = "[red]pay\x1b[2J\u202e\n支払"
    trace = Trace(1).retry(name, ["E\x07"] * 4).retry("quick", ["Busy", None], pause=20).retry("fine", [None])
    assert command("report", file_of(trace)).splitlines() == [
        "1 graph, 4 steps, 8 attempts, 5 failed.",
        "2 steps retried: 1 recovered and 1 gave up. Retries wasted 190.0 ms.",
        "",
        "Service  Operation                   Steps  Attempts  Retried  Recovered  Gave up  Time wasted",
        r"app      [red]pay\x1b[2J\u202e 支払      1         4        1          0        1     165.0 ms",
        "app      quick                           1         2        1          1        0      25.0 ms",
        "",
        r'Futile retries: [red]pay\x1b[2J\u202e 支払 [app] never recovered from "E\x07" '
        "(3 retries of 1 step).",
        "  Too few steps to advise on.",
        f"  See {records.trace_id(1)}",
    ]


def test_many_findings_of_one_kind_do_not_hide_another(command, file_of):
    traces = (Trace(n).retry(f"job {n}", ["Denied"] * 4, pause=0 if n == 1 else 20) for n in range(1, 23))
    printed = command("report", file_of(*traces))
    assert (printed.count("Futile retries:"), printed.count("No backoff: job 1 ")) == (3, 1)
    assert "--json has 2 more operations." in printed and printed.endswith("--json has 19 more findings.\n")


def test_the_readmes_example_has_money_and_advice():
    spans = run_python(REPOSITORY / "examples/bad_day.py").stdout
    reported = json.loads(run("report", "--json", "-", stdin=spans.encode()).stdout)
    assert {("storm", "SELECT stock"), ("futile", "charge card")} <= set(kinds(reported))
    assert all(finding["advice"] for finding in reported["findings"])
    assert 0 < reported["totals"]["wasted_usd"] < reported["totals"]["cost_usd"]


def test_the_program_takes_the_settings_of_show_and_standard_input():
    body = request(*Trace(1).retry("noise", ["Busy", None]).spans())
    done = run("report", "-", "--filter-names", "noise", stdin=body)
    assert (done.returncode, done.stdout) == (
        0,
        b"1 graph, 1 step, 1 attempt, 0 failed.\nNo step was retried.\n",
    )


def test_another_producers_records_need_no_span_entry(report):
    cut, odd = records.value(b'[{"type":"sp', "json"), records.value(b'[{"type":"span","usage":[1]}]', "json")
    reported = report(
        *(records.opening(tags={"service.name": "theirs"}), cut, odd),
        records.failed(started_us=0, slots={"logs": records.handle(cut, state="truncated")}),
        records.step(attempt=1, started_us=100),
        records.failed(records.FIRST, name="GET", started_us=10, slots={"input": records.handle(cut)}),
        records.step(records.FIRST, name="GET", started_us=30, attempt=1),
        records.step(records.SECOND, name="odd", slots={"logs": records.handle(odd)}),
        records.step_open(records.GRANDCHILD),
    )
    totals, operations = counts_in(reported)
    wasted = {operation: counts["wasted_us"] for operation, counts in operations.items()}
    assert wasted == {("theirs", "work"): 100, ("theirs", "GET"): 20, (None, "odd"): 0}
    assert (totals["wasted_us"], totals["attempts"]) == (100, 5)


def test_a_record_that_cannot_be_read_fails_the_run_and_the_rest_is_counted(command, file_of):
    file = file_of(records.step(), records.step(records.FIRST, attempt="one"))
    assert json.loads(command("report", "--json", file, status=1))["totals"]["attempts"] == 1


@pytest.mark.parametrize(
    ("reason", "rate", "upstream", "weight"),
    [
        ("chance", "0.05", None, 20),
        ("chance", "0.05", "0.5", 10),
        ("chance", "0.05", "half", 20),
        ("chance", "1", None, 1),
        ("chance", "0.5", "0.05", 1),
        ("failure", "0.05", None, 1),
        *(("chance", rate, "0.5", 1) for rate in ("0", "-1", "2", "nan", "1e-320", "5%", None)),
    ],
)
def test_a_graph_kept_by_chance_stands_for_others(command, file_of, reason, rate, upstream, weight):
    tags = {"sampling.reason": reason, "sampling.rate": rate, "sampling.upstream_rate": upstream}
    file = file_of(records.opening(tags={key: tag for key, tag in tags.items() if tag}), records.step())
    reported = json.loads(command("report", "--json", file))
    assert reported["graphs"] == reported["totals"]["steps"] == weight
    assert (
        reported["estimated"] and "steps" in reported["estimates"] and "retried" not in reported["estimates"]
    )
    assert "The data is sampled" in command("report", file)


@pytest.mark.parametrize("late", [{"status": "error"}, {"attempt": 1}])
def test_late_failures_are_exact_and_leave_the_estimate_as_it_was(command, file_of, late):
    tags = {"sampling.reason": "chance", "sampling.rate": "0.05"}
    late_steps = [records.failed(records.FIRST), records.step(records.FIRST, **late)][
        -1 - ("attempt" in late) :
    ]
    dropped, partial = records.trace_id(2), {"sampling.reason": "failure", "sampling.partial": "true"}
    file = file_of(
        *(records.opening(tags=tags), records.step(), *late_steps),
        *(
            records.opening(dropped, tags=partial),
            records.failed(trace=dropped),
            records.step(records.FIRST, dropped),
        ),
    )
    reported = json.loads(command("report", "--json", file))
    assert (reported["graphs"], reported["totals"]["steps"], reported["totals"]["failed_attempts"]) == (
        20,
        22,
        2,
    )


def test_operations_and_findings_past_their_bounds_take_no_more_memory(report, monkeypatch):
    monkeypatch.setattr(report_module, "MAX_OPERATIONS", 3)
    monkeypatch.setattr(report_module, "MAX_SUBJECTS", 8)
    reported = report(*(Trace(n).retry(f"job {n}", ["Busy"] * 4) for n in range(1, 11)), span(1))
    assert [row["name"] for row in reported["operations"]] == ["(other)", "job 1", "job 2", "run"]
    assert (reported["totals"]["retried"], len(reported["findings"])) == (10, 2)
