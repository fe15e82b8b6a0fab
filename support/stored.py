"""Small stored traces in each format, and the file commands run in this process."""

import json
import logging
from typing import NamedTuple

import pytest

from collector.cli import main
from support.graphs import graphs_of, only_graph
from support.otlp import TRACE_ID, at

START_US = at(0) // 1000
ODD_VALUES = None, "\ud800", -1, 1e400, 10**400, True, [], [None], {}, {"\ud800": {}}


def otlp_document(*numbers, name="s{}"):
    """Span 1 is the root, and the parent of the others."""
    spans = [
        {
            "traceId": TRACE_ID,
            "spanId": f"{number:016x}",
            "parentSpanId": f"{1:016x}" if number > 1 else "",
            "name": name.format(number),
            "startTimeUnixNano": str(at(number)),
            "endTimeUnixNano": str(at(number + 1)),
        }
        for number in numbers
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def as_lines(*documents, indent=None):
    return "".join(json.dumps(each, indent=indent, ensure_ascii=False) + "\n" for each in documents)


def odd_copies(document, values=ODD_VALUES):
    """The document as JSON, with each odd value in each place in turn."""
    document = json.loads(json.dumps(document))
    for holder, key in _places_in(document):
        before = holder[key]
        for odd in values:
            holder[key] = odd
            yield json.dumps(document)
        holder[key] = before


def _places_in(document):
    for key in list(document) if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from _places_in(document[key])


class Outcome(NamedTuple):
    status: int
    out: bytes
    err: str

    @property
    def graphs(self):
        return graphs_of(self.out)

    @property
    def graph(self):
        return only_graph(self.out)

    @property
    def names(self):
        return sorted(step["name"] for graph in self.graphs.values() for step in graph.steps.values())


class Files:
    """Each content is a path, or becomes a file `0`, `1`… of bytes, of text, or else of JSON."""

    def __init__(self, folder, capture):
        self.folder, self._capture = folder, capture

    def write(self, name, content):
        if hasattr(content, "exists"):
            return content
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        file = self.folder / str(name)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content)
        return file

    def run(self, command, *contents, flags=()):
        files = [self.write(number, content) for number, content in enumerate(contents)]
        status = main([command, *map(str, (*files, *flags))])
        out, err = self._capture.readouterr()
        return Outcome(status, out, err.decode().replace(f"{self.folder}/", "file "))

    def convert(self, *contents, flags=()):
        return self.run("convert", *contents, flags=flags)

    def graph(self, *contents):
        outcome = self.convert(*contents)
        assert outcome.status == 0, outcome.err
        return outcome.graph


@pytest.fixture(name="files")
def files_fixture(tmp_path, capsysbinary, monkeypatch):
    # The program sets up logging for its whole process.
    root, ours = logging.getLogger(), logging.getLogger("otel_bridge")
    monkeypatch.setattr(root, "handlers", [])
    level = ours.level
    for variable in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)
    yield Files(tmp_path, capsysbinary)
    ours.setLevel(level)
    logging.captureWarnings(False)
