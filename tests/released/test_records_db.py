"""Today's local server opens a released `records.db`, and answers as the release did."""

import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.released import calls
from tests.released.stored import FORMAT_1, graph_id
from tests.retry_traces import counted


@pytest.fixture
def replies(release):
    return release.read_json("replies.json.gz")


@pytest.fixture
def client(release, start, tmp_path):
    directory = release.restore("records.db", tmp_path / "data")
    # The graphs are as old as the file.
    server = start("serve", "--listen", "127.0.0.1:0", "--data-dir", directory, "--retention", "36500d")
    with httpx.Client(base_url=server.server_url, trust_env=False) as client:
        yield client


def without_new_keys(reply, released):
    if isinstance(reply, dict) and isinstance(released, dict):
        return {key: without_new_keys(reply[key], released[key]) for key in released if key in reply}
    if isinstance(reply, list) and isinstance(released, list) and len(reply) == len(released):
        return list(map(without_new_keys, reply, released))
    return reply


def test_every_route_gives_the_released_reply(client, replies):
    counted(client)
    for route, released in replies.items():
        released.pop("operations", None)  # Bare calls now have their paths in their names.
        assert without_new_keys(client.get(route).json(), released) == released, route
    assert client.get("/").headers["Content-Type"].startswith("text/html")


def test_stored_graphs_are_in_the_retry_report(client, replies):
    reply = counted(client)
    graphs = [replies[f"/v1/traces/{graph['trace_id']}"] for graph in replies["/v1/traces"]["traces"]]
    steps = [
        [a for a in step["attempts"] if a["status"] != "in_flight"] for g in graphs for step in g["steps"]
    ]
    totals = reply["totals"]
    assert (totals["steps"], totals["attempts"]) == (sum(map(bool, steps)), sum(map(len, steps)))
    assert totals["retried"] == sum(len(attempts) > 1 for attempts in steps) > 0
    costliest = {key: reply["operations"][0][key] for key in ("service", "name")}
    assert client.get("/v1/retries/operation", params=costliest).json()["traces"]


def test_stored_graphs_take_more_records(release, client, replies):
    [before] = [g for g in replies["/v1/traces"]["traces"] if g["trace_id"] == graph_id(calls.CLOSE_PENDING)]
    assert (before["status"], before["step_count"]) == ("in_flight", 1)
    for name in ("outbox.jsonl.gz", "delivered.jsonl.gz"):  # The second lot are all repeats.
        assert client.post("/v1/records", json=release.read_records(name)).json()["rejected"] == []

    graphs = {graph["trace_id"]: graph for graph in client.get("/v1/traces").json()["traces"]}
    after = graphs[before["trace_id"]]
    assert (after["status"], after["step_count"], after["duration_us"]) == ("ok", 3, 9_000_000)
    assert after["revision"] > max(graph["revision"] for graph in replies["/v1/traces"]["traces"])
    assert graphs[graph_id(calls.CLOSE_BUILT)]["closed"]
    assert graphs[graph_id(calls.FROM_KAFKA)]["step_count"] == 2
    many = graphs[graph_id(calls.MANY_FAILURES)]
    assert (many["attempt_count"], many["error_count"]) == (37, 36)
    assert len(graphs) == len(replies["/v1/traces"]["traces"]) + 1


def test_stored_graphs_are_found_as_if_they_had_just_arrived(start, tmp_path):
    """Format 1 had no index of services or sessions. Its records have few, so one graph is given more."""
    release = FORMAT_1
    directory = release.restore("records.db", tmp_path / "data")
    graph = graph_id(calls.MANY_FAILURES)
    with closing(sqlite3.connect(directory / "records.db")) as sql, sql:
        sql.execute("""UPDATE graphs SET tags = '{"session.id":"chat"}' WHERE trace_id = ?""", (graph,))
        entry = b'[{"resource":{"session.id":"late"},"service":"billing","type":"span"}]'
        for number, value in enumerate([entry, b'[{"session.id":"cut', b"\xff\0"]):
            sql.execute(
                "INSERT INTO contents SELECT id, ?, 1, ? FROM graphs WHERE trace_id = ?",
                (number, value, graph),
            )
    old, new = (
        start("serve", "--listen", "127.0.0.1:0", "--data-dir", folder, "--retention", "36500d").server_url
        for folder in (directory, tmp_path / "new")
    )

    def found(url, **query):
        graphs = httpx.get(f"{url}/v1/traces", params=query, trust_env=False).json()["traces"]
        return {each["trace_id"]: (each["failed_step_count"], each["elapsed_us"]) for each in graphs}

    httpx.post(f"{new}/v1/records", json=release.read_records("delivered.jsonl.gz"), trust_env=False)
    for query in ({"sort": "duration"}, {"has_failed_steps": "true"}, {"service": "app"}):
        assert found(old, **query) == found(new, **query) != {}, query
    assert list(found(old, service="billing")) == list(found(old, session_id="chat")) == [graph]
    assert list(found(old, session_id="late")) == [graph]
