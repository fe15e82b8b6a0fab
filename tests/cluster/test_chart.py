"""The chart, held against Helm, a real API server and our own collector; and the Compose file."""

import json
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from collector.cli import COMMANDS
from collector.cli.flags import parse
from collector.kafka.settings import KafkaSettings
from otel_bridge.settings import GraphSettings
from support import chart
from support.chart import CHART, NAME, helm, render
from support.go_collector import GoCollector, needs_go_collector
from support.otlp import request, span
from support.ports import held_port
from support.program import REPOSITORY, environment, run
from support.waiting import eventually
from tests.cluster.api_server import ApiServer
from tests.cluster.routed import SECRETS, TOKEN, Replica

pytestmark = chart.needs_helm

WITH_SECRETS = {"secrets": {"apiKey": "backend", "receiverToken": "link"}, "drain": {"ordinals": [3]}}
KAFKA = {
    "brokers": ["kafka.test:9093"],
    "tls": {"enabled": True, "caSecret": "ca"},
    "sasl": {"secret": "login"},
    "options": {"session.timeout.ms": 1200000},
}
MODES = {"plain": {}, "routing": WITH_SECRETS, "kafka": WITH_SECRETS | {"mode": "kafka", "kafka": KAFKA}}
EPHEMERAL = {"mode": "kafka", "kafka": {"brokers": ["kafka.test:9092"]}, "volume": {"ephemeral": True}}
MODES["waiting"] = {"router": {"waitForReplicas": True}}
MODES["ephemeral"] = MODES["kafka"] | {"volume": {"ephemeral": True}}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        server.start()
        yield server


@pytest.mark.parametrize("mode", MODES)
def test_it_lints_and_the_api_server_takes_it_as_restricted(api, mode):
    linted = helm("lint", "--strict", CHART, **MODES[mode])
    assert linted.returncode == 0, linted.stdout
    namespace = api.restricted_namespace(mode)
    rendered = helm("template", NAME, CHART, "--namespace", namespace, **MODES[mode])
    objects = chart.objects_in(rendered.stdout)
    assert ("StatefulSet", NAME) in objects, rendered.stderr
    for each in objects.values():
        api.create(each, namespace, dryRun="All")


def test_scaling_down_leaves_the_ring_first_and_then_drains_the_volume(api):
    namespace = api.restricted_namespace("scaling")

    def upgrade(*flags, **values):
        command = "upgrade", "--install", NAME, CHART, "--namespace", namespace, "--output=json", *flags
        return helm(*command, kubeconfig=api.kubeconfig, **values)

    def jobs(outcome):
        assert outcome.returncode == 0, outcome.stderr
        return [
            hook["name"] for hook in json.loads(outcome.stdout)["hooks"] if "post-upgrade" in hook["events"]
        ]

    assert jobs(upgrade(replicas=4)) == []
    spec = render()["StatefulSet", NAME]["spec"]["volumeClaimTemplates"][0]["spec"]
    for name in f"data-{NAME}-2", f"data-{NAME}-3", f"data-{NAME}-other-4":
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        api.create(claim | {"spec": spec}, namespace)
    assert "first upgrade with retiring=1" in upgrade(replicas=3).stderr
    assert jobs(upgrade(replicas=3, retiring=1)) == []
    # With no kubelet, a job would never end.
    assert jobs(upgrade("--dry-run=server", replicas=3)) == [f"{NAME}-drain-3"]


def test_on_ephemeral_disks_a_removed_replica_is_drained_and_can_be_added_again(api):
    namespace = api.restricted_namespace("removing")

    def drains(replicas, *flags):
        command = "upgrade", "--install", NAME, CHART, "--namespace", namespace, "--output=json", *flags
        outcome = helm(*command, kubeconfig=api.kubeconfig, replicas=replicas, **EPHEMERAL)
        assert outcome.returncode == 0, outcome.stderr
        return [h["name"] for h in json.loads(outcome.stdout)["hooks"] if "post-upgrade" in h["events"]]

    assert drains(4) == []
    # With no kubelet, a job would never end.
    assert drains(2, "--no-hooks") == [f"{NAME}-drain-2", f"{NAME}-drain-3"]
    assert drains(3, "--no-hooks") == [f"{NAME}-drain-3"]
    replicas = api.request("GET", f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{NAME}")
    assert "volumeClaimTemplates" not in replicas["spec"]


@pytest.mark.parametrize("values", [{}, EPHEMERAL], ids=["claims", "ephemeral"])
def test_a_rollback_to_fewer_replicas_drains_volumes_made_since(api, tmp_path, values):
    namespace = api.restricted_namespace(f"rollback-{len(values)}")
    core, jobs = f"/api/v1/namespaces/{namespace}", f"/apis/batch/v1/namespaces/{namespace}/jobs"
    flags = "--namespace", namespace
    for replicas in 2, 3:
        command = "upgrade", "--install", NAME, CHART, *flags
        done = helm(*command, kubeconfig=api.kubeconfig, replicas=replicas, **values)
        assert done.returncode == 0, done.stderr
    objects = render(replicas=2, drain={"ordinals": [2]}, **values)
    spec = render()["StatefulSet", NAME]["spec"]["volumeClaimTemplates"][0]["spec"]
    for name in () if values else (f"data-{NAME}-1", f"data-{NAME}-2", f"data-{NAME}-other-4"):
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        api.create(claim | {"spec": spec}, namespace)
    drain = f"{jobs}/{NAME}-drain-2"
    api.create(objects["Job", f"{NAME}-drain-2"] | {"metadata": {"name": f"{NAME}-drain-2"}}, namespace)
    api.complete_job(drain)
    earlier = api.request("GET", drain)

    def new_drain():
        job = api.request("GET", drain)
        return job and job["metadata"]["uid"] != earlier["metadata"]["uid"] and job

    with ThreadPoolExecutor() as pool:
        rollback = pool.submit(helm, "rollback", NAME, 1, *flags, kubeconfig=api.kubeconfig)
        hook = eventually(lambda: api.request("GET", f"{jobs}/{NAME}-rollback") or rollback.done())
        assert not rollback.done(), rollback.result()
        api.create({"apiVersion": "batch/v1", "kind": "Job"} | as_new(hook), namespace, dryRun="All")

        # The kubelet's part: the hook runs with its own account, and no more rights than that has.
        pod = hook["spec"]["template"]["spec"]
        token = api.request("POST", f"{core}/serviceaccounts/{pod['serviceAccountName']}/token", json={})
        files = api.request("GET", f"{core}/configmaps/{NAME}-rollback")["data"]
        files |= {"token": token["status"]["token"], "ca.crt": api.authority.read_text()}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        [container] = pod["containers"]
        script = container["command"][1].replace(container["volumeMounts"][0]["mountPath"], str(tmp_path))
        variables = environment(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=str(api.port))
        command = [sys.executable, script, *container["args"]]
        finder = pool.submit(subprocess.check_output, command, env=variables, text=True, timeout=60)
        started = eventually(lambda: new_drain() or (finder.done() and finder.result()))
        assert as_new(started)["spec"] == as_new(earlier)["spec"] and not finder.done()
        api.complete_job(drain)
        assert finder.result() == f"started {NAME}-drain-2\n"
        api.complete_job(f"{jobs}/{NAME}-rollback")
        assert rollback.result().returncode == 0, rollback.result().stderr
    assert api.request("GET", f"{core}/serviceaccounts/{NAME}-rollback") is None


def as_new(job):
    """Its pod, without what the API server added to tie the two together."""
    return {"metadata": {"name": "copy"}, "spec": {"template": {"spec": job["spec"]["template"]["spec"]}}}


def test_nested_settings_reach_the_program(tmp_path):
    settings = {
        "retry_rules": [
            {"name": 'poll "<é>" \\*', "retryable": False},
            {"attribute": "a.b", "key": "job.id"},
        ],
        "status_rules": [{"attribute": "error.type", "value": "CacheMiss", "status": "ok"}],
        "headers": {"x-team.name": "a=b"},
    }
    objects = render(settings=settings | {"settle": None})
    written = tomllib.loads(objects["ConfigMap", NAME]["data"]["settings.toml"])
    assert {key: written[key] for key in settings} == settings and "settle" not in written
    pod = chart.replica(objects, 0, tmp_path)
    read = parse(COMMANDS, pod.arguments)[1].settings(GraphSettings)
    assert (len(read.retry_rules), len(read.status_rules)) == (2, 1)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_probes_and_routers_reach_a_replica_over_ipv4_and_ipv6(backend, tmp_path):
    pod = chart.replica(render(endpoint=backend.url), 0, tmp_path)
    listeners = [word for word in pod.container["args"] if word.startswith(("--admin", "--grpc"))]
    with held_port() as admin, held_port() as grpc:
        moved = [word.replace(":9464", f":{admin}").replace(":4317", f":{grpc}") for word in listeners]
        replica = Replica(*pod.arguments, *moved, **pod.variables)
        try:
            for host in "127.0.0.1", "[::1]":
                assert httpx.get(f"http://{host}:{admin}/readyz", trust_env=False).status_code == 200
                socket.create_connection((host.strip("[]"), grpc)).close()
        finally:
            assert replica.stop() == 0


def test_the_pause_between_restarts_does_not_rest_on_min_ready_seconds():
    objects = render()
    [container] = objects["StatefulSet", NAME]["spec"]["template"]["spec"]["containers"]
    assert container["readinessProbe"]["initialDelaySeconds"] == 30
    assert objects["Service", f"{NAME}-0"]["spec"]["publishNotReadyAddresses"]


def test_scaling_restarts_no_replica_and_a_new_replica_version_no_router():
    def template(kind, name, **values):
        return render(**values)[kind, name]["spec"]["template"]

    assert template("StatefulSet", NAME) == template("StatefulSet", NAME, replicas=5, retiring=1)
    router = "StatefulSet", f"{NAME}-router"
    changes = {"image": {"tag": "next"}, "settings": {"settle": 20}}
    assert template(*router) == template(*router, **changes) != template(*router, replicas=4)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"endpoint": ""}, "set endpoint"),
        ({"mode": "kafka"}, "set kafka.brokers"),
        ({"volume": {"ephemeral": True}}, "needs mode=kafka"),
        ({"replica": 2}, "replica"),
        ({"settings": {"drain_on_exit": True}}, "would split traces"),
        ({"settings": {"data_dir": "/elsewhere"}}, "the chart sets data_dir"),
        ({"drain": {"ordinals": [2]}}, "still runs"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    outcome = helm("template", NAME, CHART, **values)
    assert outcome.returncode != 0 and complaint in outcome.stderr


def test_the_rendered_replica_runs_and_the_rendered_job_drains_it_alike(backend, tmp_path):
    settings = {"settle": "1h", "redact_keys": ["card*"], "max_trace_spans": 2000000}
    objects = render(endpoint=backend.url, settings=settings, **WITH_SECRETS)
    pod = chart.replica(objects, 3, tmp_path, secrets=SECRETS)
    replica = Replica(*pod.arguments, **pod.variables)
    try:
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            assert replica.get(pod.container[probe]["httpGet"]["path"]).status_code == 200
        body = request(span(1, attributes={"card": "4111-1111"}))
        replica.send_grpc(body, metadata=[("authorization", f"Bearer {TOKEN}")])
    finally:
        assert replica.stop() == 0
    assert backend.records == [] and "anyone who can reach" not in replica.log

    job = chart.drain_job(objects, 3, tmp_path, secrets=SECRETS)
    assert run(*job.arguments, **job.variables).returncode == 0
    assert backend.graph().outline() == ["0 s1"] and "4111-1111" not in json.dumps(backend.records)


@pytest.mark.parametrize("make", [chart.replica, chart.drain_job])
def test_kafka_settings_and_an_awkward_password_reach_the_program(make, tmp_path, monkeypatch):
    password = "a\"b\\c'd,e=f'"
    secrets = SECRETS | {"login": {"username": "bridge", "password": password}, "ca": {"ca.crt": ""}}
    pod = make(render(**MODES["kafka"]), 3, tmp_path, secrets=secrets)
    for name, value in pod.variables.items():
        monkeypatch.setenv(name, value)
    settings = parse(COMMANDS, pod.arguments)[1].settings(KafkaSettings)
    assert settings.kafka == "kafka.test:9093"
    assert dict(settings.kafka_options) == {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "bridge",
        "sasl.password": password,
        "ssl.ca.location": f"{tmp_path}/etc/kafka-ca/ca.crt",
        "session.timeout.ms": "1200000",
    }


@needs_go_collector
def test_the_kafka_router_starts_with_tls_and_sasl(tmp_path):
    with held_port() as port:
        kafka = KAFKA | {"brokers": [f"127.0.0.1:{port}"], "tls": {"enabled": True}}
        config = chart.router_config(mode="kafka", kafka=kafka)
        GoCollector(config, tmp_path, KAFKA_USERNAME="bridge", KAFKA_PASSWORD="0123").kill()


def test_the_compose_file_is_valid_and_its_command_is_ours(tmp_path):
    command = [chart.KUBERNETES / "docker-compose", "--file=deploy/compose.yaml", "config", "--format=json"]
    described = subprocess.check_output(command, cwd=REPOSITORY, env=environment(HOME=str(tmp_path)))
    [service] = json.loads(described)["services"].values()
    assert parse(COMMANDS, service["command"])[0] is COMMANDS["collect"]
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("values", "workers"),
    [
        ({}, 1),
        ({"resources": {"requests": {"cpu": "250m"}}}, 1),
        ({"resources": {"limits": {"cpu": 2.5}}}, 3),
        ({"resources": {"requests": {"cpu": "16000m"}}}, 4),
        ({"settings": {"workers": 7}}, 7),
    ],
)
def test_the_workers_follow_the_cpu(values, workers):
    assert tomllib.loads(render(**values)["ConfigMap", NAME]["data"]["settings.toml"])["workers"] == workers
