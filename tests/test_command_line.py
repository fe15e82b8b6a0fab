import socket

import pytest

from collector.cli import COMMANDS, main
from collector.cli.flags import parse
from collector.cli.logs import LogSettings
from otel_bridge.configuration import fields
from otel_bridge.settings import DeliverySettings, GraphSettings, ProcessSettings, WaitSettings
from support.assembly import converted
from support.otlp import log, request, span
from support.program import ANY_PORTS, REPOSITORY, run


def test_convert_assembles_all_its_files_together(tmp_path):
    batches = [span(2, 1)], [log(2, "note")], [span(1)]
    for number, batch in enumerate(batches):
        (tmp_path / str(number)).write_bytes(request(*batch))
    done = run("convert", *tmp_path.iterdir())
    assert (done.returncode, done.stdout) == (0, converted(*batches))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["colect"], "invalid choice"),
        (["collect", "--apikey", "hunter2"], "unknown argument --apikey"),
        (["collect", "--settle", "soon"], "bad value 'soon' for settle"),
        (["collect", "--endpoint", "me:hunter2@host"], "expected a URL"),
        (["collect", "--endpoint", "http://a.test", "--endpoint", "http://b.test"], "--endpoint"),
        (["collect", "--grpc", "nowhere"], "HOST:PORT"),
        (["collect", "--config", "absent.toml"], "absent.toml"),
        (["convert", "--redact-patterns", "(", "file"], "redact-patterns"),
        (["convert", "absent.pb"], "absent.pb"),
    ],
)
def test_a_mistake_gives_one_clear_line(arguments, cause):
    done = run(*arguments)
    [line] = done.stderr.decode().splitlines()
    assert done.returncode != 0
    assert cause in line
    assert "hunter2" not in line


@pytest.mark.parametrize("flag", ["--grpc", "--http", "--listen"])
def test_a_port_in_use_is_an_error_even_if_its_owner_would_share(flag, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        done = run("collect", *ANY_PORTS, "--data-dir", tmp_path, flag, port)
    assert done.returncode == 1
    assert done.stderr.decode() == f"otel-bridge: cannot listen on 127.0.0.1:{port}: Address already in use\n"


def test_a_flag_beats_a_variable_which_beats_the_config_file(tmp_path, monkeypatch):
    config = tmp_path / "bridge.toml"
    config.write_text(
        'settle = 1\norphan-wait = 1\nmax_wait = "2m"\nmax_memory = "1MiB"\n'
        '[[retry_rules]]\nname = "poll*"\nretryable = false\n'
    )
    monkeypatch.setenv("OTEL_BRIDGE_SETTLE", "2")
    monkeypatch.setenv("OTEL_BRIDGE_ORPHAN_WAIT", "2")
    monkeypatch.setenv("OTEL_BRIDGE_INPUT_KEYS", '["a", "b"]')
    _, given = parse(
        COMMANDS, ["collect", "--config", str(config), "--settle", "300ms", "--no-observe-retries"]
    )
    graph = given.settings(GraphSettings)
    assert given.settings(WaitSettings) == WaitSettings(0.3, 2, 120, 3600)
    assert (graph.input_keys, graph.observe_retries, graph.retry_rules[0].retryable) == (
        ("a", "b"),
        False,
        False,
    )


def test_a_misspelt_config_key_is_refused(tmp_path, capsys):
    (tmp_path / "bridge.toml").write_text('redact_key = ["password"]')
    assert main(["convert", "--config", str(tmp_path / "bridge.toml"), "file"]) == 2
    assert "unknown key 'redact_key'" in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "--config" in capsys.readouterr().out


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs/configuration.md").read_text("utf-8")
    groups = {
        LogSettings,
        ProcessSettings,
        *(group for command in COMMANDS.values() for group in command.SETTINGS),
    }
    assert [field.name for field in fields(*groups) if f"`{field.name}`" not in page] == []


def test_why_says_that_saved_records_cannot_explain(tmp_path):
    (tmp_path / "records").write_bytes(converted([span(1)]))
    assert b"saved records do not say why" in run("show", "--why", tmp_path / "records").stderr


def test_commas_divide_attribute_keys(tmp_path):
    attributes = {"customer.email": "first", "order.id": "second", "cart": "third"}
    (tmp_path / "spans").write_bytes(request(span(1, attributes=attributes)))
    sent = run("convert", tmp_path / "spans", OTEL_BRIDGE_REDACT_KEYS="customer.email, order.[i,x]d").stdout
    assert [word.encode() in sent for word in attributes.values()] == [False, False, True]


def test_a_settings_words_may_be_in_any_case():
    _, given = parse(
        COMMANDS, ["collect", "--compression", "GZip", "--log-level", "DEBUG", "--ids", "Derived"]
    )
    words = given.settings(DeliverySettings).compression, given.settings(LogSettings).log_level
    assert (*words, given.settings(GraphSettings).ids) == ("gzip", "debug", "derived")
