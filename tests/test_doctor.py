import re
import ssl

import pytest
import trustme

from collector.doctor.probe import probe_graph
from support.backend import Answer, RecordingBackend
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.ports import held_port
from support.program import REPOSITORY
from support.stored import files_fixture  # noqa: F401


@pytest.fixture
def doctor(files):
    """Returns the topics that failed, and all that was said."""

    def examine(url, *flags):
        outcome = files.run("doctor", flags=["--endpoint", url, *flags])
        said = outcome.out.decode()
        failed = re.findall(r"^FAILED +(\w+)", said, re.MULTILINE)
        assert outcome.status == bool(failed)
        return failed, said

    return examine


def test_the_local_server_is_healthy_and_holds_the_labelled_probe(doctor, served):
    assert doctor(served.server.url)[0] == []
    [number] = served.listed()
    assert served.graph(f"{number:032x}")["tags"]["otel_bridge.probe"] == "true"


def test_the_probe_uses_every_kind_and_encoding(doctor, backend):
    doctor(backend.url)
    assert {r["kind"] for r in backend.records} == {"trace-open", "step-open", "value", "step", "trace-close"}
    assert {r["encoding"] for r in backend.records if "encoding" in r} == {"json", "text", "base64"}
    assert backend.graph().outline() == ["0 otel-bridge doctor", "0.0 probe", "0.0 probe #1"]


def test_each_assumption_names_a_row_of_the_format_page():
    page = (REPOSITORY / "docs/format.md").read_text("utf-8").replace("`", "")
    assumptions = " ".join(assumption for trial in probe_graph() for assumption in trial.assumptions)
    assert [topic for topic in re.findall('"(.*?)"', assumptions) if f"\n| {topic} |" not in page] == []


def test_a_closed_port(doctor):
    with held_port() as port:
        assert doctor(f"http://127.0.0.1:{port}")[0] == ["connection"]


def test_tls(doctor, backend, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = RecordingBackend(tls=context)
    try:
        failed, said = doctor(secure.url)
        assert (failed, "--ca-file" in said) == (["TLS"], True)
        assert doctor(secure.url, "--ca-file", tmp_path / "ca.pem")[0] == []
    finally:
        secure.stop()


def test_a_refused_key_is_named_but_not_shown(doctor, backend):
    backend.fault = lambda _, headers: Answer(401, str(headers["Authorization"]).encode())
    failed, said = doctor(backend.url, "--api-key", "hunter2")
    assert (failed, "hunter2" in said, "bearer token" in said) == (["key"], False, True)
    assert "none was given" in doctor(backend.url)[1]


def test_versions(doctor, backend):
    backend.capabilities = Answer(200, b'{"limits": {"record_format_versions": [1]}}')
    assert (doctor(backend.url)[0], backend.posts) == (["version"], [])
    backend.capabilities = Answer(404)
    assert doctor(backend.url)[0] == []


@pytest.mark.parametrize("whole", [False, True], ids=["by receipt", "by refusing the request"])
def test_a_rejected_record_is_named_with_its_assumption(doctor, backend, whole):
    def is_opening(record):
        return record["kind"] == "step-open"

    backend.rejects = is_opening
    backend.fault = lambda records, _: Answer(422) if whole and any(map(is_opening, records)) else None
    failed, said = doctor(backend.url)
    assert failed == ["record", "probe"]
    assert re.search(r'rejected the step-open: .*\n +we assume \(docs/format.md\) "step-open"', said)


@pytest.mark.parametrize(
    ("answer", "topic"),
    [
        (Answer(404), "endpoint"),
        (Answer(302, headers={"Location": "/login"}), "endpoint"),
        (Answer(400, b"\x1b[2J"), "request"),
        (Answer(503), "backend"),
        (Answer(200, b"<html>"), "reply"),
    ],
)
def test_other_answers(doctor, backend, answer, topic):
    backend.fault = lambda *_: answer
    failed, said = doctor(backend.url)
    assert (failed, "\x1b" in said) == ([topic], False)


def test_an_unfamiliar_reply_is_a_note(doctor, backend):
    assert "unfamiliar" not in doctor(backend.url)[1]
    backend.fault = lambda *_: Answer(200, b'{"ok":true}')
    failed, said = doctor(backend.url)
    assert (failed, said.count('its shape is unfamiliar: {"ok":true}')) == ([], 1)


def test_a_record_that_is_only_counted_is_found(doctor, backend):
    backend.fault = lambda records, _: Answer(
        200, b'{"rejected": %d}' % sum(record["kind"] == "step-open" for record in records)
    )
    failed, said = doctor(backend.url)
    assert (failed, "rejected the step-open" in said) == (["record", "probe"], True)
    backend.fault = lambda *_: Answer(200, b'{"rejected": 2}')
    assert "it rejected 2, and did not say which" in doctor(backend.url)[1]


def test_a_file_is_checked_for_writing_and_gets_no_probe(files):
    file = files.folder / "new folder" / "records.jsonl"
    done = files.run("doctor", flags=["--endpoint", f"file:{file}"])
    assert (done.status, b"can be written" in done.out, file.read_bytes()) == (0, True, b"")
    done = files.run("doctor", flags=["--endpoint", f"file:{files.folder}"])
    assert (done.status, b"Is a directory" in done.out) == (1, True)
