"""How files are found, decoded and divided, and what damage costs."""

import gzip
import json
import os
import signal
import subprocess

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from collector.history import documents
from collector.history.files import zstd
from support.assembly import converted
from support.otlp import TRACE_ID, log, request, span
from support.program import COMMAND, environment, run
from support.stored import as_lines, files_fixture, otlp_document  # noqa: F401

THREE = [otlp_document(number, name="é{}") for number in (1, 2, 3)]
NAMES = ["é1", "é2", "é3"]
LINES, PRETTY = as_lines(*THREE), as_lines(*THREE, indent=2)
METRICS = MetricsData(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "load", "gauge": {"data_points": [{}]}}]}]}]
).SerializeToString()


def prefixed(*bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


@pytest.fixture(params=[1 << 16, 7], ids=["one chunk", "many chunks"])
def _chunks(request, monkeypatch):
    monkeypatch.setattr(documents, "_CHUNK", request.param)


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize(
    "text",
    [LINES, PRETTY, LINES.replace("\n", ""), as_lines(*THREE, indent=0), as_lines(THREE), as_lines([THREE])],
    ids=["lines", "pretty", "glued", "unindented", "array", "nested arrays"],
)
def test_several_documents_in_one_file_are_all_read(files, text):
    assert files.graph(text).outline() == ["0 é1", "0.0 é2", "0.1 é3"]


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "leading newline": lambda text: ("\n" + text).encode(),
    "no final newline": lambda text: text.strip().encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "joined files with marks": lambda text: text.replace("}\n{", "}\n\ufeff{").encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "joined gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("text", [LINES, PRETTY], ids=["lines", "pretty"])
def test_a_file_as_people_save_it_gives_the_same_records(files, form, text):
    assert files.convert(SAVED[form](text))[:2] == (0, files.convert(LINES).out)


def test_text_in_a_legacy_encoding_is_kept_and_named(files):
    outcome = files.convert(b"\n" + LINES.encode("cp1252"))
    assert outcome.names == ["\ufffd1", "\ufffd2", "\ufffd3"]
    assert "file 0:2: the text has U+FFFD; if the file is not utf-8, save it as UTF-8" in outcome.err
    assert files.convert(LINES.replace("é", "\ufffd"))[:2] == (0, outcome.out)
    assert "U+FFFD" not in files.convert(LINES).err


@pytest.mark.parametrize("wrapper", ["result", "trace"])
def test_the_wrappers_of_jaeger_and_tempo_are_taken_off(files, wrapper):
    assert files.convert({wrapper: THREE[0], "metrics": {}}).names == ["é1"]


def test_otlp_with_no_request_around_it_or_with_short_ids(files):
    stripped = as_lines(THREE[1]).replace("0" * 15, "")
    assert files.graph(THREE[0]["resourceSpans"][0], stripped).outline() == ["0 é1", "0.0 é2"]


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("ending", ["\n", ""], ids=["new line", "same line"])
def test_a_document_cut_anywhere_is_named_and_costs_only_itself(files, indent, ending):
    first, second, third = (as_lines(document, indent=indent) for document in THREE)
    for cut in range(1, len(second) - 1, 13):
        outcome = files.convert(first + second[:cut] + ending + third)
        assert (outcome.status, outcome.names) == (1, ["é1", "é3"]), cut
        assert f"ERROR file 0:{first.count(chr(10)) + 1}: damaged JSON" in outcome.err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (as_lines(THREE[1])[40:], "not JSON"),
        ("\0" * 500 + "\n", "not JSON"),
        ("[" * 1_000_000 + "\n", "nests too deeply"),
        ('{"resourceSpans": [{"scopeSpans": 3}]}\n', "scopeSpans must be an array"),
        ('{"hello": 1}\n', "no span, trace or record"),
        (as_lines(THREE[1]).replace('"spanId": "0', '"spanId": "?'), "no valid trace and span id"),
    ],
    ids=["no head", "zeros", "deep", "wrong shape", "foreign", "bad id"],
)
def test_a_bad_line_is_named(files, damage, cause):
    outcome = files.convert(as_lines(THREE[0]) + damage + as_lines(THREE[2]))
    assert (outcome.status, outcome.names) == (1, ["é1", "é3"])
    assert any("file 0:2: " in line and cause in line for line in outcome.err.splitlines())
    assert "nothing lost" not in outcome.err


def test_a_document_over_the_limit_is_named(files, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 1000)
    monkeypatch.setattr(documents, "_CHUNK", 100)
    monkeypatch.setattr(documents, "_LONG", 500)
    outcome = files.convert(as_lines(THREE[0], otlp_document(*range(4, 99)), THREE[2]))
    assert (outcome.status, outcome.names) == (1, ["é1", "é3"])
    assert "file 0:2: one JSON value is over" in outcome.err


RESOURCES = [otlp_document(n, name="\u00e9\t{}")["resourceSpans"][0] | {"x": -1e99} for n in range(1, 40)]


@pytest.fixture
def _small_limits(monkeypatch):
    for name, size in {"MAX_DOCUMENT": 2000, "_CHUNK": 7, "_LONG": 3}.items():
        monkeypatch.setattr(documents, name, size)


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [{"resourceSpans": RESOURCES}, {"data": RESOURCES, "total": 0}, [[RESOURCES], [{"batches": [{}]}]]],
    ids=["request", "wrapper", "arrays"],
)
def test_a_list_over_the_limit_is_read_an_item_at_a_time(files, document, indent):
    outcome = files.convert(json.dumps(document, indent=indent) + as_lines(otlp_document(40)))
    assert (outcome.status, len(outcome.graph.steps)) == (0, 40)


@pytest.mark.usefixtures("_small_limits")
def test_faults_in_a_long_list(files):
    text = json.dumps({"data": RESOURCES, "total": 0, "errors": ["timeout"]})
    assert "timeout" in files.convert(text).err
    cut = text.rindex(', {"scopeSpans"')
    for ending, last in (("", 38), (', {"scope\n', 38), ("\n" + as_lines(otlp_document(40)), 39)):
        outcome = files.convert(text[:cut] + ending)
        assert (outcome.status, len(outcome.names), "damaged JSON" in outcome.err) == (1, last, True)
    assert f"line 1, column {cut + 4}" in files.convert(text[:cut] + ", {?" + text[cut:]).err


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_cut_compressed_file_gives_what_came_before_the_cut(files, compress):
    whole = compress(as_lines(*map(otlp_document, range(1, 3000))).encode())
    outcome = files.convert(whole[: len(whole) * 3 // 4])
    assert outcome.status == 1
    assert 1500 < len(outcome.names) < 2999
    assert "file 0: the compressed data is cut short" in outcome.err


BATCHES = [span(2, 1)], [log(2, "note")], [span(1)]
BODIES = [request(*batch) for batch in BATCHES]


@pytest.mark.parametrize(
    "content",
    [
        b"".join(BODIES),
        prefixed(*BODIES),
        prefixed(b"", METRICS, *BODIES),
        prefixed(*map(zstd.compress, BODIES)),
        gzip.compress(prefixed(*BODIES)),
    ],
    ids=["joined", "prefixed", "with metrics", "zstd messages", "gzip"],
)
def test_protobuf_files(files, content):
    assert files.convert(content)[:2] == (0, converted(*BATCHES))


def test_json_in_compressed_messages(files):
    assert files.convert(prefixed(*(zstd.compress(json.dumps(d).encode()) for d in THREE))).names == NAMES


def test_protobuf_that_starts_like_json_is_protobuf(files):
    bodies = (request(span(1, name="x" * length)) for length in range(100))
    assert len(files.graph(next(body for body in bodies if body.startswith(b"\n{"))).steps) == 1


@pytest.mark.parametrize("frame", [prefixed, bytes])
@pytest.mark.parametrize("kept", [1, 30])
def test_a_cut_protobuf_file_gives_its_whole_messages(files, frame, kept):
    outcome = files.convert(frame(BODIES[2]) + frame(BODIES[0])[:kept])
    assert (outcome.status, outcome.names) == (1, ["s1"])
    assert f"file 0: byte {len(frame(BODIES[2]))}: the file ends in the middle" in outcome.err


@pytest.mark.parametrize("damaged", [b"\n\xff\xff", zstd.compress(BODIES[0])[:-3]])
def test_a_damaged_message_costs_only_itself(files, damaged):
    outcome = files.convert(prefixed(BODIES[2], damaged, BODIES[0]))
    assert (outcome.status, outcome.names) == (1, ["s1", "s2"])


def test_a_folder_is_read_whole_and_its_other_files_are_passed_over(files):
    others = {"notes.md": "# [a](b)\n{x}", "a.png": b"\x89PNG\0\0", "app.json": {"a": 1}, "m.pb": METRICS}
    traces = {"a": THREE[0], "below/b.gz": gzip.compress(as_lines(THREE[1]).encode()), ".git/c": THREE[2]}
    for name, content in (others | traces).items():
        files.write(name, content)
    (files.folder / "below/loop").symlink_to(files.folder)
    outcome = files.convert(files.folder, files.folder / "a")
    assert (outcome.status, outcome.graph.outline()) == (0, ["0 é1", "0.0 é2"])
    assert all(f"WARNING file {name}" in outcome.err for name in others)
    assert "duplicate" not in outcome.err


@pytest.mark.parametrize("content", [PRETTY[:150], b"PK\x03\x04\0"], ids=["damaged", "archive"])
def test_a_file_in_a_folder_that_may_hold_traces_is_a_fault(files, content):
    files.write("good", LINES)
    files.write("bad", content)
    outcome = files.convert(files.folder)
    assert (outcome.status, outcome.names) == (1, NAMES)
    assert "ERROR file bad" in outcome.err


def test_a_named_file_must_hold_traces(files):
    outcome = files.convert(LINES, "name,time\n")
    assert (outcome.status, outcome.names) == (1, NAMES)
    assert "file 1:1: not a trace file" in outcome.err


@pytest.mark.parametrize("content", ["", "\n", "{}", "[]", '{"data": []}', '{"resourceSpans": []}'])
def test_an_empty_input_is_said_to_be_so_and_is_a_failure(files, content):
    outcome = files.convert(content)
    assert (outcome.status, outcome.out) == (1, b"")
    assert "no spans or records" in outcome.err
    outcome = files.convert(content, LINES)
    assert (outcome.status, outcome.names) == (1, NAMES)
    assert "ERROR file 0: " in outcome.err


@pytest.mark.parametrize(("content", "status"), [("", 1), ('{"data": [], "errors": null}', 0)])
def test_in_a_folder_an_empty_file_is_a_failure_but_an_empty_reply_is_not(files, content, status):
    files.write("good", LINES)
    files.write("other", content)
    outcome = files.convert(files.folder)
    assert (outcome.status, outcome.names, "file other: " in outcome.err) == (status, NAMES, True)


def test_standard_input(files):
    done = run(
        "convert", "-", files.write("rest", THREE[2]), stdin=gzip.compress(as_lines(*THREE[:2]).encode())
    )
    assert (done.returncode, done.stdout) == (0, files.convert(LINES).out)


def test_the_summary_gives_loss_by_reason(files):
    twins = span(3, 1, name="a"), span(3, 1, name="b")
    tries = span(4, 1, "pay", failed=True), span(5, 1, "pay")
    body = request(span(1), span(1), span(2, 9), span(6, 1), *twins, *tries)
    err = files.convert(body, request(log(7, "x")), flags=["--filter-names", "s6"]).err
    assert [line[20:] for line in err.splitlines()] == [
        f"ERROR file 0, file 1: trace {TRACE_ID} has lost 1 of its spans",
        "INFO read 8 spans and 1 log record of 1 trace: 5 attempts in 1 graph, 1 retry",
        "INFO 1 duplicate span skipped",
        "INFO 1 span filtered: a filter matched them",
        "WARNING 1 span missing: named as a parent, but not in the input",
        "WARNING 1 span lost: another span of the trace has the same id",
        "WARNING 1 log record left out: they belong to no span that arrived",
    ]


def test_a_terminal_gets_a_progress_bar_and_still_sees_faults(files):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "convert", files.write("t", LINES + "oops\n")]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment(TERM="xterm"))
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert done.stdout == files.convert(LINES).out
    assert all(words in shown for words in (b"reading", b"100%", b"t:4: not JSON", b"read 3 spans"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_signal_leaves_the_scratch_store_behind(tmp_path, number):
    variables = environment(TMPDIR=str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "convert", "-"], env=variables, **pipes) as process:
        process.stdin.write(b'{"resourceSpans": 1, "batches": [1]}' + b"\n" * (1 << 17))
        process.stdin.flush()
        assert b"standard input:1" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait(60) == (143 if number == signal.SIGTERM else -number)
    assert not list(tmp_path.iterdir())


def test_a_hole_of_zero_bytes_is_a_fault_wherever_it_is(files):
    (folder := files.folder / "exports").mkdir()
    whole, line = LINES.encode(), len(as_lines(THREE[0]).encode())
    (folder / "sound.json").write_bytes(whole)
    # A hole as long as a line leaves valid JSON whenever it begins inside a string.
    for start in range(0, line, 11):
        (folder / "holed.json").write_bytes(whole[:start] + bytes(line) + whole[start + line :])
        outcome = files.convert(flags=[folder])
        assert (outcome.status, "holed.json" in outcome.err) == (1, True), start


@pytest.mark.parametrize(("cut", "names"), [(2, NAMES), (20, NAMES[:2])])
def test_the_whole_items_of_a_list_that_is_cut_short_are_read(files, cut, names):
    spans = [
        {"traceId": TRACE_ID, "id": f"{n:016x}", "name": name, "timestamp": n, "duration": 1}
        for n, name in enumerate(NAMES, 1)
    ]
    outcome = files.convert(json.dumps([spans])[:-cut])
    assert (outcome.status, outcome.names, "the file ends inside" in outcome.err) == (1, names, True)
