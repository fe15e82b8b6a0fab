"""Today's product offers all that the release did. It may offer more."""

import socket

import grpc
import httpx
import pytest

import otel_bridge
from otel_bridge.settings import ProcessSettings
from support import otlp
from support.program import ANY_PORTS, REPOSITORY, environment
from tests.released import surface

SENDERS = otel_bridge.ExecutionGraphExporter, otel_bridge.ExecutionGraphProcessor
# No setting takes a date.
A_DATE = "2000-01-01"


def test_each_command_has_its_flags_and_defaults(promised):
    offered = surface.flags_of(list(promised["commands"]), environment())
    for command, flags in promised["commands"].items():
        assert set(flags) - set(offered[command]) == set(), command


def test_the_program_reads_each_variable_and_config_key(promised, tmp_path):
    """A complaint that names the source shows that it was read."""
    # If a setting is passed over, the start must still fail, and on no usual port.
    (unusable := tmp_path / "file").touch()
    harmless = {"data_dir": str(unusable), "grpc": "off", "http": "off", "listen": "127.0.0.1:0"}
    runs = {}
    for name, refused in promised["program_settings"].items():
        others = {f"OTEL_BRIDGE_{key.upper()}": value for key, value in harmless.items() if key != name}
        (config := tmp_path / f"{name}.toml").write_text(f"{name} = {A_DATE}")
        runs[f"for {name} in the config file"] = ["collect", "--config", str(config)], others
        if refused:
            variable = f"OTEL_BRIDGE_{name.upper()}"
            runs[f"for {variable}:"] = ["collect"], others | {variable: refused}
    runs["cannot read the config file"] = ["collect"], others | {"OTEL_BRIDGE_CONFIG": str(tmp_path / "none")}
    homeless = environment(HOME=str(unusable), XDG_STATE_HOME=str(unusable))
    for source, (status, output) in zip(runs, surface.run_each(list(runs.values()), homeless), strict=True):
        assert status == 2 and source in output, (source, output)


@pytest.mark.parametrize("name", [*(each.__name__ for each in SENDERS), "ExecutionGraphLogProcessor"])
def test_each_class_has_its_methods_and_parameters(promised, name):
    offered = surface.signatures_of(getattr(otel_bridge, name))
    assert name in otel_bridge.__all__
    for method, parameters in promised["classes"][name].items():
        # A new parameter must have a default, and come after the released ones.
        named = [parameter for parameter in parameters if not parameter.startswith("**")]
        assert offered[method][: len(named)] == named and set(parameters) <= set(offered[method]), method
        assert all("=" in added or "*" in added for added in offered[method][len(named) :]), method


@pytest.mark.parametrize("sender", SENDERS)
def test_the_library_reads_each_keyword_variable_and_config_key(
    promised, sender, tmp_path, monkeypatch, caplog
):
    config = tmp_path / "settings.toml"
    for name, refused in promised["library_settings"].items():
        with pytest.raises(ValueError, match=f"for {name}:"):
            sender(**{name: object()})
        config.write_text(f"{name} = {A_DATE}")
        sender(config=config).shutdown()
        assert f"for {name} in the config file" in caplog.text
        with monkeypatch.context() as patch:
            patch.setenv(f"OTEL_BRIDGE_{name.upper()}", refused)
            sender().shutdown()
        assert f"for OTEL_BRIDGE_{name.upper()}:" in caplog.text


def test_the_settings_without_a_flag_keep_their_defaults(promised):
    released = promised["library_only_defaults"]
    assert {name: getattr(ProcessSettings(), name) for name in released} == released


def test_the_chart_has_its_values_and_defaults(promised):
    offered = surface.chart_values(REPOSITORY)
    # The router's image follows the Collector's releases.
    released = promised["chart"] | {"router.image.tag": offered["router.image.tag"]}
    assert {name: offered[name] for name in released} == released


def test_the_collector_has_its_routes_services_and_metrics(release, collect):
    """`test_records_db.py` has the routes of the local server."""
    collector = collect("--admin", "127.0.0.1:0")
    admin = "http://" + collector.wait_for_log(r"health and metrics on ([\w.:]+)")[1]
    with httpx.Client(trust_env=False) as client:
        for route in ("/healthz", "/readyz", "/metrics"):
            assert [client.get(base + route).status_code for base in (collector.http_url, admin)] == [
                200,
                200,
            ]
    with grpc.insecure_channel(collector.grpc_address) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\x08\x01"  # SERVING
        for route, service, item in (
            ("/v1/traces", "trace.v1.TraceService", otlp.span(1)),
            ("/v1/logs", "logs.v1.LogsService", otlp.log(1, "text")),
        ):
            assert collector.post(otlp.request(item), route).status_code == 200
            export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
            export(otlp.request(item), timeout=60)
    text = collector.get("/metrics").text
    assert [surface.series(text)[f"{subject}_received_total"] for subject in ("spans", "logs")] == [2, 2]
    assert all("kafka_" in name for name in missing_metrics(release, text))


def test_kafka_has_its_variables_metrics_and_stored_counters(release, start, backend, tmp_path):
    """These are the variables that take any text, so that no complaint can show them to be read."""
    pytest.importorskip("confluent_kafka", reason="needs the kafka extra")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_BRIDGE_DATA_DIR": str(release.restore("collector.db", tmp_path / "data")),
            "OTEL_BRIDGE_KAFKA": f"127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_BRIDGE_KAFKA_GROUP": "readers",
        }
        collector = start("collect", *ANY_PORTS, "--endpoint", backend.url, **variables)
        text = collector.get("/metrics").text
        collector.kill()
    assert "in the group readers" in collector.log
    assert not missing_metrics(release, text)
    stored = {
        k: n
        for k, n in release.counted.items()
        if k.startswith("kafka") and "lag" not in k and "mark_" not in k
    }
    assert {name: surface.series(text)[name] for name in stored} == stored


def missing_metrics(release, text):
    types = surface.metric_types(release.metrics).items() - surface.metric_types(text).items()
    return {name for name, _ in types} | (release.counted.keys() - surface.series(text).keys())
