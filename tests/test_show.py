import json
import subprocess

import pytest

from collector.cli.display.hints import hint_of
from support import local_server
from support.assembly import converted
from support.otlp import TRACE_ID, request, span
from support.program import COMMAND, environment, run
from support.stored import as_lines, files_fixture  # noqa: F401

STOCK = {"http.request.method": "GET", "url.path": "/stock"}
SPANS = [
    span(1, name="checkout", end=2010),
    span(2, 1, "GET", attributes=STOCK, status={"code": 2, "message": "timed\nout"}),
    span(3, 1, "GET", attributes=STOCK),
    span(4, 2, "connect", end=40.25),
    span(5, 9, "late"),
]


def drawn(files, *contents, flags=()):
    return files.run("show", *contents, flags=flags).out.decode().splitlines()


def test_the_tree(files):
    assert drawn(files, request(*SPANS)) == [
        f"graph {TRACE_ID}  2025-06-15T15:06:40.010Z  5 steps  1 retry  1 lost",
        "checkout  [app]  2.00 s",
        "├─ GET  attempt 0  5.0 ms  GET /stock  failed: Error: timed out",
        "│  └─ connect  250 us",
        "├─ GET  attempt 1  5.0 ms  GET /stock",
        "└─ (missing span)  not in the input",
        "   └─ late  [app]  5.0 ms",
        "",
    ]
    assert drawn(files, converted(SPANS)) == drawn(files, request(*SPANS))


def test_a_running_step_in_part_of_a_graph(files):
    records = local_server.step_open(), local_server.step(local_server.GRANDCHILD)
    heading, *rows = drawn(files, as_lines(*records))
    assert (heading.endswith("not closed"), rows) == (True, ["work  running", "└─ work  5 us", ""])


def test_a_cut_slot_is_marked(files):
    body = request(span(1, attributes={"text": "x" * 5000}))
    assert drawn(files, body, flags=["--max-slot", "4KiB"])[1].endswith("x...  input truncated")


def test_a_record_that_cannot_be_drawn_is_a_fault(files):
    outcome = files.run("show", local_server.step(attempt="first"))
    assert (outcome.status, "is not drawn" in outcome.err) == (1, True)


def test_a_users_text_stays_text(files):
    text = "\x1b[2J[bold]:smile:\u202e\x9b"
    body = request(span(1, name=text, attributes={"q": text}, status={"code": 2, "message": text}))
    shown = run("show", "-", stdin=body, FORCE_COLOR="1", NO_COLOR="", TERM="xterm", PYTHONUTF8="1").stdout
    assert shown.count(rb"\x1b[2J[bold]:smile:\u202e\x9b") == 3
    assert b"\x1b[31m" in shown


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_without_unicode(encoding):
    done = run("show", "-", stdin=request(span(1), span(2, 1, "日")), PYTHONIOENCODING=encoding)
    assert (done.returncode, done.stdout.splitlines()[2]) == (0, rb"`- \u65e5  5.0 ms")


def test_a_deep_chain_is_drawn_whole(files):
    assert len(drawn(files, request(*(span(n + 1, n) for n in range(1200))))) == 1202


@pytest.mark.parametrize("command", ["show", "convert"])
def test_a_reader_that_leaves_early_is_no_error(files, command):
    file = files.write("wide", request(span(1), *(span(n, 1, "x" * 99) for n in range(2, 3000))))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, command, file], env=environment(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 141)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"http.method": "POST", "http.url": "http://a/b"}, "POST http://a/b"),
        ({"db.system": "sqlite", "db.statement": "SELECT 1"}, "SELECT 1"),
        ([{"role": "system", "content": "Be kind"}, {"parts": [{"content": "Why?"}]}], "Why?"),
        ({"sku": "A1", "sizes": [1, 2]}, "sku=A1 sizes=[1,2]"),
        (None, ""),
    ],
    ids=json.dumps,
)
def test_hints(value, hint):
    assert hint_of(value) == hint


def test_very_small_and_very_large_numbers_are_drawn(files):
    document = {"traceId": "a1", "id": "b2", "tags": {"rate": 1e-7, "sizes": [1e21]}}
    assert b"rate=1e-7 sizes=[1e+21]" in files.run("show", document).out


def test_why_names_the_evidence_of_a_retry_and_the_attribute_of_a_near_miss(files):
    calls = [
        span(n, 1, "fetch", attributes={"order": 7, "lease": lease}, failed=n < 4)
        for n, lease in ((2, "a"), (3, "a"), (4, "b"))
    ]
    lines = drawn(files, request(span(1), *calls), flags=["--why"])
    assert [line.lstrip("│ ") for line in lines if "a retry:" in line] == [
        "a retry: the same request 5.0 ms after a failure of an unknown kind",
        "not a retry: lease differs from the failed call's",
    ]
    assert b"differs" not in converted([span(1), *calls])
