"""Holds the converter, the in-memory assembly and the local server to the cases in `fixtures/`."""

import base64
import hashlib
import json

import pytest

from collector.history.formats.otlp import read_body
from collector.otlp.decoding import logs_of, spans_of
from otel_bridge.assembly.assembler import Assembler
from otel_bridge.assembly.memory import MemoryTraces
from otel_bridge.configuration import load, read_config
from otel_bridge.settings import GraphSettings, WaitSettings
from support import otlp
from support.graphs import only_graph
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.program import REPOSITORY, run

FIXTURES = REPOSITORY / "fixtures"
MANIFEST = json.loads((FIXTURES / "manifest.json").read_bytes())["cases"]
TOPICS = {"paths", "times", "retries", "handles", "tags", "hashes", "logs"}
TOPICS |= {"open attempts", "graph ids", "arrival order"}


def cases(having="records.jsonl", without=None):
    folders = [FIXTURES / case["name"] for case in MANIFEST]
    chosen = [f for f in folders if (f / having).exists() and not (without and (f / without).exists())]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=lambda folder: folder.name)


def existing(case, *names):
    return [case / name for name in names if (case / name).exists()]


def parsed(lines):
    return [json.loads(line) for line in lines.splitlines()]


def records_of(case):
    return parsed((case / "records.jsonl").read_bytes())


def retained(value):
    text = value["value"]
    return base64.b64decode(text, validate=True) if value["encoding"] == "base64" else text.encode()


def as_text(document):
    """Python takes 1, 1.0 and True for equal, and the format does not."""
    return json.dumps(document, indent=1, sort_keys=True, ensure_ascii=False)


def assert_values_lead(records):
    """Every value is sent once and is used, and no step comes before its values."""
    sent, used = [], set()
    for record in records:
        if record["kind"] == "value":
            sent.append(record["content_id"])
        used |= {handle["content_id"] for handle in record.get("slots", {}).values()}
        assert used <= set(sent)
    assert sorted(sent) == sorted(used)


def assert_same_records(actual, expected):
    """Order counts as far as it is promised: the opening, the close and values have their places."""

    def phases(records):
        close = [record["kind"] for record in records].index("trace-close")
        parts = records[:1], records[1:close], records[close : close + 1], records[close + 1 :]
        return [sorted(map(as_text, part)) for part in parts]

    assert phases(actual) == phases(expected)
    assert_values_lead(actual)


def decoded(file, decode):
    for trace_id, groups in read_body(file.read_bytes()).by_trace.items():
        yield from decode(groups, trace_id.hex(), 0.0, 0)


def test_the_manifest_names_every_case_with_its_topic_and_rule():
    folders = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())
    assert [case["name"] for case in MANIFEST] == folders
    assert {case["topic"] for case in MANIFEST} == TOPICS
    assert all(case["rule"] for case in MANIFEST)


@pytest.mark.parametrize("name", [case["name"] for case in MANIFEST])
def test_a_case_has_only_files_that_are_run(name):
    files = {path.name for path in (FIXTURES / name).iterdir()} - {"logs.json", "late.json", "settings.toml"}
    assert files in ({"spans.json", "records.jsonl"}, {"records.jsonl", "graph.json"})


@cases()
def test_hashes_and_handles_agree_with_the_values(case):
    records = records_of(case)
    assert_values_lead(records)
    values = {record["content_id"]: record for record in records if record["kind"] == "value"}
    for content_id, value in values.items():
        assert hashlib.sha256(retained(value)).hexdigest() == content_id
    for handle in (handle for record in records for handle in record.get("slots", {}).values()):
        value = values[handle["content_id"]]
        cut = handle["size_bytes"] - len(retained(value))
        assert cut >= 0
        assert handle["state"] == ("truncated" if cut else "present")
        assert handle["encoding"] == value["encoding"]


@cases("spans.json", without="late.json")
def test_convert_writes_the_records(case):
    flags = [f"--config={file}" for file in existing(case, "settings.toml")]
    done = run("convert", *flags, *existing(case, "spans.json", "logs.json"))
    assert done.returncode == 0, done.stderr
    assert_same_records(parsed(done.stdout), records_of(case))


@cases("spans.json")
def test_assembly_in_memory_writes_the_records(case):
    [config] = existing(case, "settings.toml") or [None]
    waits = WaitSettings()
    traces = MemoryTraces(Assembler(load(GraphSettings, {}, read_config(config)), waits), 1 << 24)
    now, lines = 1.0, b""
    for file in existing(case, "logs.json"):
        traces.add_logs(decoded(file, logs_of), now)
    for file in existing(case, "spans.json", "late.json"):
        entries = traces.add_spans(list(decoded(file, spans_of)), now)
        now += waits.max_wait + 1
        for entry in entries + traces.tick(now):
            lines += entry.body
            if entry.closing:
                lines += entry.closing.record(entry.graph_id)
    assert_same_records(parsed(lines), records_of(case))


@cases("spans.json")
def test_the_local_server_accepts_the_records(case, served):
    served.send(*records_of(case))


@cases("graph.json")
@pytest.mark.parametrize("together", [True, False], ids=["one request", "a request each"])
def test_the_local_server_reads_back_the_graph(case, together, served):
    records = records_of(case)
    for batch in [records] if together else [[record] for record in records]:
        served.send(*batch)
    graph = served.graph(records[0]["trace_id"])
    # These three follow from the server's state and clock, not from the records.
    del graph["revision"]
    elapsed = graph.pop("elapsed_us")
    assert elapsed >= (graph["duration_us"] or 0) if graph["in_flight"] else elapsed == graph["duration_us"]
    assert graph.pop("last_record_at") == "2027-01-15T08:00:00.000Z"
    assert as_text(graph) == as_text(json.loads((case / "graph.json").read_bytes()))


def test_an_ordinal_above_255_carries_into_the_high_byte(tmp_path):
    """Built here, since 257 siblings and their records would make no readable case."""
    children = [otlp.span(2 + ordinal, 1, f"child {ordinal}") for ordinal in range(257)]
    file = tmp_path / "wide.pb"
    file.write_bytes(otlp.request(otlp.span(1), *children, otlp.span(300, 258, "grandchild")))
    graph = only_graph(run("convert", file).stdout)
    paths = [graph.step(name)["path"] for name in ("child 1", "child 255", "child 256", "grandchild")]
    assert paths == ["00000001", "000000ff", "00000100", "000001000000"]
