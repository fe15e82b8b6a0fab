import json
import shutil
from contextlib import ExitStack, closing

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.otlp.requests import TRACES
from support.backend import Answer, RecordingBackend
from support.otlp import REMOTE_PARENT, log, of_tenant, request, span
from support.program import ANY_PORTS, Program, run
from support.waiting import eventually

NAMES = "", "pay", "ml"
DOWN = Answer(503)
SHARED = {"otel-bridge-shared": "true"}
CONFIG = """
endpoint = "{0}"
api_key = "top-key"
headers = ["X-Team=top"]
tenant_attribute = "service.namespace"
settle = 0.2
orphan_wait = 0.5
max_wait = 0.5
max_backoff = 0.1
shutdown_timeout = 0

[tenants.pay]
endpoint = "{1}"
api_key = "pay-key"
receiver-token = "pay-token"

[tenants.ml]
endpoint = "{2}"
receiver_token = "ml-token"
max_disk = "1MiB"
redact_keys = ["prompt"]
"""


def of(tenant, *items):
    """Joined bodies are one request."""
    return of_tenant(tenant, request(*items))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def names_at(backend):
    return sorted(record["name"] for record in backend.records if record["kind"] == "step")


class Site(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.data, self.config = directory / "data", directory / "config.toml"
        self.backends = {name: self.enter_context(closing(RecordingBackend())) for name in NAMES}
        self.text = CONFIG.format(*(backend.url for backend in self.backends.values()))
        self.config.write_text(self.text)

    def collect(self, *flags):
        collector = Program("collect", *ANY_PORTS, "--config", self.config, "--data-dir", self.data, *flags)
        self.callback(collector.kill)
        return collector

    def run(self, command, *flags):
        data = () if command == "doctor" else ("--data-dir", self.data)
        outcome = run(command, "--config", self.config, *data, *flags)
        return outcome.returncode, (outcome.stdout + outcome.stderr).decode()

    def leave_a_backlog(self):
        collector = self.collect()
        for name, backend in self.backends.items():
            backend.fault = lambda *_: DOWN
            assert collector.post(of(name, span(1, name=f"of {name}"))).status_code == 200
        eventually(lambda: all(backend.posts for backend in self.backends.values()))
        assert collector.stop() == 0
        for backend in self.backends.values():
            backend.fault = None

    def fill_ml(self, collector):
        self.backends["ml"].fault = lambda *_: DOWN
        for trace in range(1000, 3000):
            filler = span(1, trace=trace, attributes={"noise": [n * trace for n in range(2000)]})
            if collector.post(of("ml", filler)).status_code == 503 and trace > 1100:
                return
        pytest.fail("it never filled")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("tenants")) as made:
        yield made, made.collect()


_CLAIMS = st.lists(st.sampled_from([*NAMES, "nobody", "PAY", "../pay"]), min_size=1, max_size=3)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(NAMES), _CLAIMS, st.booleans()), min_size=1, max_size=8))
def test_no_record_or_key_reaches_another_tenants_backend(running, requests):
    site, collector = running
    trace = 1 + sum(len(backend.records) for backend in site.backends.values())
    expected = {name: names_at(backend) for name, backend in site.backends.items()}
    for number, (token, claims, over_grpc) in enumerate(requests):
        body, headers = b"", bearer(f"{token}-token") if token else {}
        for place, claim in enumerate(claims, 10 * number + 1):
            body += of(claim, span(place, name=f"{trace} {place}", trace=trace))
            expected[token or (claim if claim in NAMES else "")].append(f"{trace} {place}")
        if over_grpc:
            collector.send_grpc(body, metadata=[(key.lower(), value) for key, value in headers.items()])
        else:
            assert collector.post(body, headers=headers).status_code == 200
    for name, backend in site.backends.items():
        eventually(lambda name=name, backend=backend: len(names_at(backend)) >= len(expected[name]))
        assert names_at(backend) == sorted(expected[name])
        shown = {(post["headers"]["Authorization"], post["headers"]["X-Team"]) for post in backend.posts}
        assert shown <= {
            {"": ("Bearer top-key", "top"), "pay": ("Bearer pay-key", None), "ml": (None, None)}[name]
        }


def test_the_same_ids_in_two_tenants_do_not_meet_and_each_has_its_own_rules(site):
    collector = site.collect()
    for name in ("pay", "ml"):
        collector.post(of(name, span(1, name=name, attributes={"prompt": "private"})))
        collector.post(of(name, log(1, f"said by {name}")), "/v1/logs")
    for name, other in (("pay", "ml"), ("ml", "pay")):
        graph, sent = site.backends[name].graph(), json.dumps(site.backends[name].records)
        assert (graph.outline(), graph.lost) == ([f"0 {name}"], 0)
        assert f"said by {other}" not in sent
        assert ("private" in sent) == (name == "pay")


def test_a_token_that_is_nobodys_is_refused_and_with_a_top_token_so_is_none(site):
    assert site.collect().post(of("", span(1)), headers=bearer("pay-tokem")).status_code == 401
    shutil.rmtree(site.data)
    collector = site.collect("--receiver-token", "top-token")
    assert collector.post(of("pay", span(1))).status_code == 401
    assert collector.post(of("pay", span(1)), headers=bearer("top-token")).status_code == 200
    assert site.backends["pay"].graph().outline() == ["0 s1"]


def test_a_trace_that_crosses_tenants_has_no_false_loss_and_keeps_its_true_loss(site):
    collector, remote = site.collect(), {"flags": REMOTE_PARENT, "kind": 2}
    callers = span(1), span(2, 1), span(3, 1), span(7, 6, **remote)
    collector.post(of("pay", *callers) + of("ml", span(4, 2, **remote), span(5, 3, **remote), span(6, 5)))
    assert [graph.lost for name in ("pay", "ml") for graph in site.backends[name].graphs(2).values()] == [
        0
    ] * 4
    assert (names_at(site.backends["pay"]), names_at(site.backends["ml"])) == (
        ["s1", "s2", "s3", "s7"],
        ["s4", "s5", "s6"],
    )
    collector.post(of("", span(1, trace=2), span(3, 2, trace=2, **remote)))
    assert site.backends[""].graph().lost == 1


def test_a_full_tenant_is_refused_alone_and_what_is_dropped_for_others_is_its_loss(site):
    collector = site.collect()
    site.fill_ml(collector)
    assert collector.get("/readyz").status_code == 200
    assert collector.post(of("pay", span(1, trace=1))).status_code == 200
    with pytest.raises(grpc.RpcError, match="max-disk"):
        collector.send_grpc(of("", span(1)), metadata=[("authorization", "Bearer ml-token")])
    reply = collector.send_grpc(of("ml", span(2, 1), span(3, 1)) + of("pay", span(1, trace=2)))
    assert reply.partial_success.rejected_spans == 2
    assert "of ml refused: the backlog has reached max-disk" in reply.partial_success.error_message
    reply = collector.post(of("ml", span(4, 1)), headers=SHARED)
    assert TRACES.response.FromString(reply.content).partial_success.rejected_spans == 1
    assert len(site.backends["pay"].graphs(closed=2)) == 2
    eventually(lambda: collector.metrics()["spans_lost_total.quota.ml"] == 3)
    metrics = collector.metrics()
    assert [metrics[f"refusing.{name}"] for name in NAMES] == [0, 0, 1]
    assert metrics["spans_lost_total.quota.pay"] == metrics["requests_total.retry.pay.http"] == 0
    collector.wait_for_log("WARNING tenant ml: asking senders to retry")
    collector.wait_for_log("WARNING tenant ml: records are waiting")

    site.backends["ml"].fault = None
    eventually(lambda: collector.post(of("ml", span(1, name="the root"))).status_code == 200)
    eventually(lambda: "the root" in names_at(site.backends["ml"]))
    graph_id = span(1).trace_id.hex()
    assert eventually(lambda: site.backends["ml"].graphs()[graph_id].closing)["records_lost"] == 3


def test_a_tenants_slow_traces_take_turns_with_anothers(site):
    site.config.write_text(site.text.replace('max_disk = "1MiB"', "redact_patterns = ['(a+)+$']"))
    collector = site.collect("--workers", 1)
    collector.post(of("ml", *(span(1, trace=n, attributes={"x": "a" * 60 + "!"}) for n in range(1, 2000))))
    collector.post(of("pay", span(1)))
    site.backends["pay"].wait_for(lambda: site.backends["pay"].records, 30)
    assert collector.metrics()["spans_waiting.ml"] > 1500


def test_a_damaged_tenant_stops_no_other_and_salvage_brings_it_back(site):
    site.leave_a_backlog()
    (site.data / "tenants/ml/collector.damaged").write_text("a page is garbled")
    collector = site.collect("--log-format", "json")
    assert [collector.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 200]
    assert collector.post(of("ml", span(1, trace=2))).status_code == 503
    assert collector.post(of("ml", span(1, trace=2)) + of("pay", span(1, trace=2))).status_code == 200
    assert len(site.backends["pay"].graphs(closed=2)) == 2
    assert collector.metrics()["spans_lost_total.damaged.ml"] == 1
    assert collector.stop() == 0
    errors = [line for line in map(json.loads, collector.log.splitlines()) if line["level"] == "error"]
    assert [(line["tenant"], "damaged" in line["message"]) for line in errors] == [("ml", True)]
    status, said = site.run("drain")
    assert (status, "otel-bridge: tenant ml: cannot open" in said) == (1, True)
    assert site.run("salvage", "--tenant", "ml")[0] == site.run("drain")[0] == 0
    assert names_at(site.backends["ml"]) == ["of ml"]


def test_drain_covers_one_tenant_or_all_that_it_can(site):
    site.leave_a_backlog()
    assert site.run("drain", "--tenant", "ml")[0] == 0
    assert [names_at(backend) for backend in site.backends.values()] == [[], [], ["of ml"]]
    site.backends[""].fault = lambda *_: DOWN
    status, said = site.run("drain", "--give-up-after", "0.2")
    assert (status, "not drained" in said, names_at(site.backends["pay"])) == (1, True, ["of pay"])
    assert site.run("drain", "--tenant", "other") == (
        2,
        "otel-bridge: the config file has no tenant 'other'\n",
    )


def test_a_removed_tenants_data_is_named_and_sent_nowhere_and_the_top_levels_stays_its_own(site):
    site.leave_a_backlog()
    site.config.write_text(site.text.partition("[tenants")[0])
    collector = site.collect()
    assert site.backends[""].graph().outline() == ["0 of "]
    assert "undelivered data of the tenant pay" in collector.log
    assert "tenant" not in collector.get("/metrics").text
    collector.stop()
    status, said = site.run("drain")
    assert (status, "no endpoint, for ml, pay" in said) == (1, True)
    assert [names_at(backend) for backend in site.backends.values()] == [["of "], [], []]


def test_what_was_stored_before_there_were_tenants_stays_the_top_levels(site):
    site.config.write_text(site.text.partition("[tenants")[0])
    collector = site.collect("--settle", "1h")
    collector.post(of("pay", span(1)))
    collector.stop()
    site.config.write_text(site.text)
    assert site.run("drain")[0] == 0
    assert [names_at(backend) for backend in site.backends.values()] == [["s1"], [], []]


def test_import_and_resend_use_the_tenants_settings(site, tmp_path):
    (tmp_path / "spans.pb").write_bytes(request(span(1, attributes={"prompt": "private"})))
    backend = site.backends["ml"]
    backend.rejects = lambda record: record["kind"] == "step"
    assert site.run("import", "--tenant", "ml", tmp_path / "spans.pb")[0] == 1
    assert site.run("resend")[0] == 1
    backend.rejects = None
    assert site.run("resend", "--tenant", "pay")[0] == 0
    assert not names_at(backend)
    assert site.run("resend")[0] == 0
    assert (names_at(backend), site.backends[""].posts, site.backends["pay"].posts) == (["s1"], [], [])
    assert "private" not in json.dumps(backend.records)


def test_doctor_checks_every_tenants_backend(site):
    site.backends["pay"].fault = lambda *_: Answer(401)
    status, said = site.run("doctor")
    assert (status, said.index("tenant pay") < said.index("401") < said.index("tenant ml")) == (1, True)
    assert all(backend.posts for backend in site.backends.values())
    assert site.run("doctor", "--tenant", "ml")[0] == 0
    site.config.write_text(site.config.read_text() + '\nreceiver_token_file = "absent"\n')
    status, said = site.run("doctor", "--tenant", "ml")
    assert (status, "absent" in said) == (2, True)


@pytest.mark.parametrize(
    ("own", "shown"),
    [
        ("", "Bearer from-a-variable"),
        ('api_key_file = "{key}"', "Bearer from-its-file"),
        ('headers = ["Authorization=Basic its-own"]', "Basic its-own"),
        ('endpoint = "{url}/"', "Bearer from-a-variable"),
        ('endpoint = "{url}/other"', None),
    ],
)
def test_a_key_is_inherited_only_with_the_endpoint_and_never_over_the_tenants_own(
    backend, tmp_path, own, shown
):
    (key := tmp_path / "key").write_text("from-its-file\n")
    (config := tmp_path / "config.toml").write_text("[tenants.a]\n" + own.format(key=key, url=backend.url))
    flags = "--config", config, "--endpoint", backend.url, "--tenant", "a"
    run("doctor", *flags, OTEL_BRIDGE_API_KEY="from-a-variable")
    assert {post["headers"]["Authorization"] for post in backend.posts} == {shown}


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ('[tenants."../up"]', "bad tenant name '../up'"),
        ("[tenants.PAY]", "the tenants pay and PAY"),
        ("[tenants.x]\nsample_rat = 1", "unknown key 'sample_rat' in [tenants.x]"),
        ("[tenants.x]\nworkers = 1", "unknown key 'workers' in [tenants.x]"),
        ("[tenants.x]\nsample_rate = 7", "bad value 7 for sample_rate in [tenants.x]"),
        ('[tenants.x]\nreceiver_token = "ml-token"', "one receiver token is given to ml and to x"),
        ('[tenants.x]\nkafka_spans_topic = "otlp_spans"', "otlp_spans is given to x and to the top level"),
        ('[tenants.x]\nmax_disk = "900TiB"', "x 989,560,464,998,400) do not fit"),
    ],
)
def test_a_bad_config_is_named_before_anything_starts(site, more, complaint):
    site.config.write_text(f"{site.text}\n{more}")
    status, said = site.run("collect", *ANY_PORTS)
    assert (status, complaint in said, "ml-token" in said, site.data.exists()) == (2, True, False, False), (
        said
    )
    if "fit" not in complaint:
        assert site.run("doctor") == (status, said)
