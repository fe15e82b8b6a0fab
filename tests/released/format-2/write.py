"""Wrote the files of this folder. It runs only against commit 8c51651, whose modules it imports."""

import importlib
import runpy
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(Path.cwd()), str(HERE.parent)]

import calls  # noqa: E402
import importing  # noqa: E402

from collector.cli import logs  # noqa: E402
from collector.kafka.staging import Staging  # noqa: E402
from collector.storage.outbox import StoredOutbox  # noqa: E402
from support.backend import Answer, RecordingBackend  # noqa: E402
from support.collector import Bench  # noqa: E402
from support.fake_stores import Zipkin  # noqa: E402
from support.histories import EPOCH, HOUR  # noqa: E402
from support.kafka_in_memory import SPANS, Kafka, Member  # noqa: E402
from support.otlp import log, span  # noqa: E402


def scenario_of_format_1():
    """The same traces, so that the same tests read both. Its script knows some things by earlier names."""
    renamed = {
        f"tests.support.{name}": f"support.{name}" for name in ("backend", "otlp", "program", "waiting")
    }
    renamed |= {
        "tests.support.engine": "support.collector",
        "collector.otlp.intake": "collector.otlp.requests",
    }
    sys.modules |= {old: importlib.import_module(new) for old, new in renamed.items()}
    sys.modules["collector.cli"].LogSettings = logs.LogSettings
    Staging.settle, StoredOutbox.labels = Staging.resolve, StoredOutbox.oldest
    Bench.engine = property(lambda bench: bench.pipeline)
    script = runpy.run_path(str(HERE.parent / "format-1/write.py"))["save"].__globals__
    script["HERE"] = HERE
    script["MORE_ROUTES"] = ["/v1/totals", "/v1/retries", "/v1/retries/operation?service=app&name=charge"]
    return script


def write_large(directory, script):
    """What format 2 added: large traces, sampling, model calls, and Kafka's marks."""
    backend, kafka, root, fetch = RecordingBackend(), Kafka(), script["root"], script["fetch"]
    sampling = Bench(directory, backend.url, settle=0.5, sample_rate=0)
    sampling.offer(root(calls.SAMPLED_OUT), span(2, 1, trace=calls.SAMPLED_OUT))
    sampling.advance(1)
    sampling.stop()

    bench = Bench(directory, backend.url, settle=0.5)
    trace, tokens = calls.MODEL_CALLS, {"gen_ai.usage.input_tokens": 7}
    bench.offer(script["pending"](trace, 1, 0, "agent", 0), span(2, 1, "chat", 10, 90, tokens, trace=trace))
    bench.offer(root(calls.SPLIT), *(span(n, 1, trace=calls.SPLIT) for n in range(3, 2003)))
    bench.offer(*(span(n, 1, trace=calls.INDEXED) for n in range(2, 1502)))
    bench.offer(log(2, "waited", trace=calls.INDEXED), signal=script["LOG_RECORDS"])
    bench.advance(5)
    bench.offer(fetch(calls.SPLIT, 2, "/a", calls.UNAVAILABLE, 30_000))
    bench.advance(1)
    bench.deliver()

    # A replica loses its disk with two messages undelivered. This one reads the first of them again.
    backend.fault = lambda *_: Answer(503)
    for trace in (calls.UNDELIVERED, calls.INHERITED):
        kafka.write(SPANS, root(trace))
    lost = Member(kafka, Bench(directory.with_name("lost"), backend.url), "replica")
    lost.run(1, delivers=False)
    lost.bench.stop()
    member = Member(kafka, bench, "replica")
    member.marks.at_once = 1
    member.run(0.25, delivers=False)
    assert member.parts.rereader.left[SPANS].ranges == ((1, 2),)
    assert bench.pipeline.undelivered.partitions() == [SPANS]
    bench.stop()
    script["save"]("large.db.gz", (directory / "collector.db").read_bytes())
    script["save_json"]("large.json.gz", backend.records)
    script["save_json"]("marks.json", kafka.marks["replica"][SPANS]._asdict())


def write_checkpoint(directory, script):
    store, backend = Zipkin(importing.TRACES), RecordingBackend()
    store.fault = lambda request: request.search and request.search.start > EPOCH + 12 * HOUR and Answer(401)
    assert importing.run_import(store, backend, directory).returncode == 1
    [saved] = (directory / "imports").iterdir()
    sent = sorted(record["trace_id"] for record in backend.records if record["kind"] == "trace-close")
    script["save_json"]("import.json.gz", {"name": saved.name, "text": saved.read_text(), "sent": sent})


if __name__ == "__main__":
    script = scenario_of_format_1()
    with tempfile.TemporaryDirectory() as scratch:
        script["write_records"](Path(scratch, "local"), script["write_collector"](Path(scratch, "collector")))
        write_large(Path(scratch, "large"), script)
        write_checkpoint(Path(scratch, "import"), script)
    script["write_surface"]()
