"""Today's code admits what the release staged, and reads and writes its commit metadata.

No broker is needed, so these tests alone reach inside the collector.
"""

import base64
import json

import pytest

from collector.kafka.batch import Partition
from collector.kafka.claims import Claim, Position
from collector.kafka.staging import Staging
from support.graphs import graphs_of
from tests.released import calls, surface
from tests.released.stored import graph_id


@pytest.fixture
def replica(release, bench, tmp_path):
    return bench(release.restore("collector.db", tmp_path / "data"), settle=1)


def resolve(release, replica, metadata=lambda released: released):
    """Tells the replica what Kafka has committed, and lets it place and deliver."""
    staging, kafka = Staging(replica.pipeline), release.read_json("kafka.json")
    assert (staging.owner, staging.messages) == (kafka["owner"], 5)
    positions = {
        Partition(topic, commit["partition"]): Position.read(commit["offset"], metadata(commit["metadata"]))
        for topic, commit in kafka["commits"].items()
    }
    staging.resolve(positions, is_final=True)
    assert Staging(replica.pipeline).messages == 0
    replica.advance(10)
    replica.deliver()


def test_staged_messages_whose_commit_landed_are_admitted(release, replica, backend):
    resolve(release, replica)
    graph = graphs_of(backend.records)[graph_id(calls.STAGED)]
    assert graph.outline() == ["0 job", "0.0 s2", "0.1 s3"]
    assert graph.slot("s2", "logs")[1]["body"] == "staged"

    [fault] = map(json.loads, (replica.directory / "set-aside.jsonl").read_bytes().splitlines())
    assert (fault["topic"], fault["partition"], fault["offset"]) == ("otlp_spans", 3, 45)
    assert (fault["size_bytes"], base64.b64decode(fault["base64"])) == (8, b"not OTLP")

    before = release.counted
    after = surface.series(replica.serve(running=False).get("/metrics").text)
    gains = {"spans_received_total": 4, "spans_lost_total{reason=invalid}": 1, "logs_received_total": 1}
    assert {name: after[name] - before[name] for name in gains} == gains


def test_staged_messages_that_another_replica_took_are_dropped(release, replica, backend):
    resolve(release, replica, lambda released: f"{released} fedcba9876543210@{released.rpartition('@')[2]}")
    assert backend.records and f"{calls.STAGED:032x}" not in json.dumps(backend.records)


def test_commit_metadata_keeps_the_text_of_format_1():
    text = "otel-bridge/1 0123456789abcdef@0 fedcba9876543210@40"
    position = Position.read(46, text)
    assert position == Position(46, (Claim("0123456789abcdef", 0), Claim("fedcba9876543210", 40)))
    # Replicas of both releases share a group during an upgrade, so what we write must not change either.
    assert position.claimed("00000000000000aa", 46).metadata == text + " 00000000000000aa@46"
