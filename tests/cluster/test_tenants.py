"""Tenants behind the chart's own router configuration, in both modes."""

import json
import tomllib
from contextlib import ExitStack, closing

import pytest

from otel_bridge.configuration import size
from support import chart
from support.backend import Answer, RecordingBackend
from support.go_collector import GoCollector, needs_go_collector
from support.kafka import needs_kafka
from support.otlp import log, of_tenant, request, span
from support.waiting import eventually
from tests.cluster.routed import SECRETS, Cluster, Replica

pytestmark = [chart.needs_helm, needs_go_collector]

PAY_TOKEN = 'a"b\\c$d'


@pytest.fixture
def backends():
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(RecordingBackend())) for name in ("", "pay", "ml.v2")}


def values_for(backends):
    tenants = {name: {"endpoint": backends[name].url} for name in ("pay", "ml.v2")}
    tenants["ml.v2"]["max_disk"] = "1MiB"
    return {
        "replicas": 1,
        "settings": {"settle": 1, "tenant_attribute": "service.namespace", "tenants": tenants},
        "secrets": {
            "apiKey": "backend",
            "receiverToken": "link",
            "tenants": {"pay": {"apiKey": "pay", "receiverToken": "pay-senders"}},
        },
    }


def token_variables(objects):
    [router] = (
        each
        for (kind, name), each in objects.items()
        if "router" in name and "template" in each.get("spec", {})
    )
    variables = router["spec"]["template"]["spec"]["containers"][0]["env"]
    # As a Secret that was made from a file has it.
    return {each["name"]: f"{PAY_TOKEN}\n" for each in variables if "pay-senders" in json.dumps(each)}


def assert_each_gets_its_own(router, backends):
    token, claim = {"Authorization": f"Bearer {PAY_TOKEN}"}, {"otel_bridge.tenant": "pay"}
    logs = b"".join(of_tenant(name, request(log(1, f"said by {name}."))) for name in backends)
    assert router.post(logs, "/v1/logs").status_code == 200
    assert router.post(b"".join(of_tenant(name, request(span(1, name=name))) for name in backends)).is_success
    assert router.post(
        of_tenant("ml.v2", request(span(1, name="by token", trace=2))), headers=token
    ).is_success
    assert router.post(request(span(1, name="unclaimed", trace=3), resource=claim)).is_success
    assert not router.post(request(span(1, trace=4)), headers={"Authorization": "Bearer wrong"}).is_success
    for name, steps, key in (
        ("", ["", "unclaimed"], "Bearer the-key"),
        ("pay", ["by token", "pay"], "Bearer pays-key"),
        ("ml.v2", ["ml.v2"], None),
    ):
        graphs, sent = backends[name].graphs(len(steps)), json.dumps(backends[name].records)
        assert (
            sorted(line[2:].replace("(unnamed)", "") for g in graphs.values() for line in g.outline())
            == steps
        )
        assert [other for other in backends if f"said by {other}." in sent] == [name]
        assert {post["headers"]["Authorization"] for post in backends[name].posts} == {key}
        assert "otel_bridge.token" not in sent
    assert "c$d" not in router.log


def test_through_the_routers_each_tenant_gets_its_own_and_a_full_one_holds_up_no_other(backends, tmp_path):
    values = values_for(backends)
    with Cluster(tmp_path, backends[""].url, **values) as cluster:
        cluster.start(0)
        cluster.route(token_variables(chart.render(**values)))
        router, replica = cluster.router, cluster.replicas[0]
        assert_each_gets_its_own(router, backends)

        backends["ml.v2"].fault = lambda *_: Answer(503)
        for trace in range(1000, 1500):
            filler = span(1, trace=trace, attributes={"noise": [n * trace for n in range(2000)]})
            assert router.post(of_tenant("ml.v2", request(filler))).is_success
        assert router.post(of_tenant("pay", request(span(1, trace=5)))).is_success
        backends["pay"].graphs(closed=3)
        eventually(lambda: replica.metrics()["spans_received_total.ml.v2"] == 501)
        metrics = replica.metrics()
        assert metrics["spans_lost_total.quota.ml.v2"] > 100
        assert not any(n for name, n in metrics.items() if "lost" in name and "ml.v2" not in name)


@needs_kafka
def test_with_kafka_each_tenant_has_topics_of_its_own(broker, backends, tmp_path):
    topics, values = broker.topics(2, 2), values_for(backends)
    values["settings"]["tenants"]["pay"]["kafka_spans_topic"] = f"{topics.group}-pay"
    for name in (
        f"{topics.group}-pay",
        f"{topics.logs}.pay",
        f"{topics.spans}.ml.v2",
        f"{topics.logs}.ml.v2",
    ):
        broker.create(name, 2)
    kafka = {
        "brokers": [broker.address],
        "group": topics.group,
        "spansTopic": topics.spans,
        "logsTopic": topics.logs,
    }
    values |= {"mode": "kafka", "kafka": kafka, "endpoint": backends[""].url}
    objects = chart.render(**values)
    pod = chart.replica(objects, 0, tmp_path / "pod", secrets=SECRETS)
    replica = Replica(*pod.arguments, **pod.variables)
    try:
        with GoCollector(
            chart.router_config(**values), tmp_path / "router", **token_variables(objects)
        ) as router:
            assert_each_gets_its_own(router, backends)
        assert [replica.metrics()[f"kafka_messages_total.{name}"] for name in backends] == [3, 3, 2]
    finally:
        assert replica.stop() == 0


def test_tenants_share_the_volume():
    def shares(**tenants):
        text = chart.render(settings={"tenants": tenants})["ConfigMap", chart.NAME]["data"]["settings.toml"]
        return int(tomllib.loads(text)["max_disk"])

    assert shares(a={}, b={"max_disk": "2GiB"}) == 3 << 30
    assert shares(a={"max_disk": "1.5 GB"}, b={"max_disk": 5_000_000}) == (8 << 30) - 1_505_000_000
    outcome = chart.helm(
        "template", chart.NAME, chart.CHART, settings={"tenants": {"a": {"max_disk": "8GiB"}}}
    )
    assert "leave nothing of volume.maxDisk" in outcome.stderr


def test_a_tenants_share_may_be_written_as_kubernetes_does():
    objects = chart.render(settings={"tenants": {"a": {"max_disk": "2Gi"}}})
    settings = tomllib.loads(objects["ConfigMap", chart.NAME]["data"]["settings.toml"])
    assert size(settings["tenants"]["a"]["max_disk"]) == 2 << 30


def test_a_token_of_two_tenants_leads_to_neither(backends, tmp_path):
    values = values_for(backends)
    values["secrets"]["tenants"]["ml.v2"] = {"receiverToken": "pay-senders"}
    outcome = chart.helm("template", chart.NAME, chart.CHART, **values)
    assert "ml.v2 and pay have the same receiverToken" in outcome.stderr

    values["secrets"]["tenants"]["ml.v2"] = {"receiverToken": "pay-senders-copy"}
    with Cluster(tmp_path, backends[""].url, **values) as cluster:
        cluster.route(token_variables(chart.render(**values)))
        token = {"Authorization": f"Bearer {PAY_TOKEN}"}
        assert not cluster.router.post(request(span(1)), headers=token).is_success
        assert cluster.router.post(request(span(1))).is_success
