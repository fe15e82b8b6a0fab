"""What real libraries emitted, scored against what their apps really did."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from collector.otlp.json_reading import to_protobuf
from collector.otlp.requests import TRACES
from otel_bridge import ExecutionGraphExporter, ExecutionGraphLogProcessor
from support.graphs import graphs_of
from support.program import COMMAND, run, run_python
from support.reference import CAPTURE_FOLDERS as FOLDERS
from support.reference import CASE_FOLDERS, TOOLS, needs_reference
from support.sdk import sdk_logs, sdk_spans

pytestmark = needs_reference


def bodies(folder):
    return sorted(folder.glob("[0-9]*"))


def groups(graphs):
    attempts = {}
    for graph in graphs.values():
        for (path, _), step in sorted(graph.steps.items()):
            attempts.setdefault((graph.id, path), []).append(graph.entry(step)["span_id"])
    return sorted(attempts.values())


def score(folders):
    done = run_python(TOOLS / "score_captures.py", *folders, "--command", shlex.join([*COMMAND, "convert"]))
    counts = re.search(
        r"(\d+) faults; retries found (\d+)/(\d+), false (\d+).*; wrong status (\d+)", done.stdout
    )
    assert counts, done.stdout + done.stderr
    # Content, usage, secrets and ties.
    assert all(right == wanted for right, wanted in re.findall(r"(\d+)/(\d+)", done.stdout[counts.end() :]))
    return map(int, counts.groups())


def test_the_score():
    assert len({folder.parent for folder in FOLDERS}) == 2
    # A few at a time, so that no run nears its timeout on a busy machine.
    scores = [score(FOLDERS[first : first + 10]) for first in range(0, len(FOLDERS), 10)]
    faults, found, true, false, wrong = map(sum, zip(*scores, strict=True))
    assert (faults, false, wrong) == (0, 0, 0)
    # Two failed tool calls of Google's ADK leave no sign of failure on their spans.
    assert found >= true - 2


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_capture_replayed_through_the_exporter_gives_the_same_groups(folder, backend):
    exporter, resources = ExecutionGraphExporter(backend.url), set()
    # In a process, log records are handed over as they are emitted: before their span ends.
    for file in folder.glob("*.logs.pb"):
        for emitted in sdk_logs(file.read_bytes()):
            ExecutionGraphLogProcessor(exporter).on_emit(emitted)
    for file in sorted(folder.glob("*.traces.*")):
        body = file.read_bytes()
        spans = sdk_spans(to_protobuf(TRACES, json.loads(body)) if file.suffix == ".json" else body)
        resources |= {span.resource for span in spans}
        exporter.export(spans)
    exporter.shutdown()
    if len(resources) > 1:
        pytest.skip("several processes, whose retries need the collector")
    assert groups(backend.graphs()) == groups(graphs_of(run("convert", *bodies(folder)).stdout))


def test_every_successful_model_or_tool_call_has_its_content():
    calls = 0
    for folder in FOLDERS:
        if re.match("openai|pydantic|langgraph", folder.name):
            for graph in graphs_of(run("convert", *bodies(folder)).stdout).values():
                for step in graph.steps.values():
                    if step["status"] == "ok" and re.match(r"(?i)(openai\.)?chat|execute_tool", step["name"]):
                        calls += 1
                        for slot in ("input", "output"):
                            # Without content, the slots would fall back to the call's attributes.
                            text = json.dumps(graph.slot(step, slot))
                            assert text != "null" and '"gen_ai.' not in text, (
                                folder.name,
                                step["name"],
                                slot,
                            )
    assert calls > 30


@pytest.mark.parametrize("folder", CASE_FOLDERS, ids=lambda folder: folder.name)
def test_the_small_cases(folder):
    done = run_python(
        TOOLS / "check_cases.py", folder, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )
    assert done.returncode == 0 and re.search(r"^([1-9]\d*)/\1 cases", done.stdout, re.M), (
        done.stdout + done.stderr
    )
