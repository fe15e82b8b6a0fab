"""Trace files that other projects published."""

import json

import pytest

from support.program import run_python
from support.reference import PUBLIC, TOOLS, needs_reference
from support.stored import files_fixture  # noqa: F401

pytestmark = needs_reference
MANIFEST = json.loads((PUBLIC / "manifest.json").read_bytes()) if PUBLIC.is_dir() else []
ENTRIES = [entry for entry in MANIFEST if entry["spans"]]


def distinct_spans(entry):
    if entry["file"].startswith("zipkin"):
        # Each side of a shared id is a span, and the entries with no time are fragments.
        return entry["spans"] - entry["quirks"].get("no_start", 0)
    return entry["distinct_span_ids"]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["file"])
def test_a_file_converts_with_all_its_spans_however_it_is_saved(files, entry):
    outcome = files.convert(PUBLIC / entry["file"])
    assert (outcome.status, len(outcome.names)) == (0, distinct_spans(entry))
    checked = run_python(TOOLS / "check_records.py", files.write("records", outcome.out))
    assert checked.returncode == 0, checked.stdout
    text = (PUBLIC / entry["file"]).read_text("utf-8").strip().replace("\n", "\r\n\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert files.convert(text.encode(encoding))[:2] == outcome[:2]
    assert files.run("show", PUBLIC / entry["file"]).status == 0


@pytest.mark.parametrize(
    ("file", "retried"), [("otlp-json/hotrod-concurrent.json", 3), ("console/monocle-trace2.json", 0)]
)
def test_retries(files, file, retried):
    steps = files.graph(PUBLIC / file).steps.values()
    assert [step["name"] for step in steps if step["attempt"]] == ["GetDriver"] * retried


def test_one_trace_in_two_formats_gives_the_same_tree(files):
    pair = [PUBLIC / folder / "perses-authenticate-error.json" for folder in ("jaeger-json", "otlp-json")]
    assert files.run("show", pair[0]).out == files.run("show", pair[1]).out


def test_the_order_of_the_files_does_not_matter(files):
    paths = [PUBLIC / entry["file"] for entry in ENTRIES]
    assert files.convert(*paths[::-1])[:2] == files.convert(PUBLIC)[:2]
