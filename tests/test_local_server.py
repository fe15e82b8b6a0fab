"""The local server's life, its guards and its retention."""

import socket
import sqlite3
import threading
from contextlib import closing

import pytest

from collector.network.address import Address
from otel_bridge.errors import BridgeError
from support.local_server import (
    FIRST,
    handle,
    opening,
    serve_fixture,  # noqa: F401
    served_fixture,  # noqa: F401
    step,
    trace_id,
    value,
)


def test_graphs_outlive_a_restart(serve):
    first = serve()
    first.send(opening(), step())
    before = first.graph()
    first.stop()
    second = serve()
    assert second.graph() == before
    second.send(step(FIRST))
    assert [one["depth"] for one in second.graph(since=before["revision"])["steps"]] == [1]


def test_a_busy_port_leaves_nothing_open(serve):
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BridgeError, match="cannot listen"):
        serve(listen=Address(*taken.getsockname()))
    assert set(threading.enumerate()) <= threads
    serve().send(step())


def test_a_data_directory_in_use_is_refused(serve):
    first = serve()
    with pytest.raises(BridgeError, match="another otel-bridge"):
        serve()
    first.send(step())


def test_a_newer_database_is_refused(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "records.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(BridgeError, match="format version 99"):
        serve()


def test_status_describes_the_collector_if_there_is_one(serve):
    alone = serve()
    assert alone.get("/v1/status")["collector"] is None
    alone.stop()
    assert serve(describe_collector=lambda: {"waiting": 3}).get("/v1/status")["collector"] == {"waiting": 3}


def test_a_fault_is_logged_and_answered_in_json(serve, caplog):
    response = serve(describe_collector=lambda: 1 / 0).http.get("/v1/status")
    assert (response.status_code, response.json()["error"]["code"]) == (500, "internal_error")
    assert "ZeroDivisionError" in caplog.text


def test_a_token_guards_the_api(serve, tmp_path):
    file = tmp_path / "token"
    file.write_text("sesame\n")
    with pytest.raises(BridgeError, match="not both"):
        serve(server_token="other", server_token_file=file)
    served = serve(server_token_file=file)
    assert served.server.token == "sesame"
    for offered in [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic sesame"}]:
        assert served.post(b"[]", **offered).status_code == 401
        for route in ["/v1/traces", "/%761/traces", "/v1/capabilities", "/v1/status"]:
            assert served.http.get(route, headers=offered).status_code == 401
    served.http.headers["Authorization"] = "Bearer sesame"
    served.send(step())


def test_on_loopback_only_loopback_names_are_answered(served):
    def status(host):
        return served.http.get("/v1/traces", headers={"Host": host}).status_code

    assert {status(host) for host in ["LOCALHOST:9", "127.0.0.1", "[::1]:4320", "app.localhost"]} == {200}
    assert {status(host) for host in ["site.example", "127.0.0.1.example:4320", "localhost.example", ""]} == {
        403
    }


def test_on_every_interface_any_name_is_answered_and_the_url_connects(serve):
    served = serve(listen=Address("0.0.0.0", 0), server_token="sesame")
    assert served.server.url.startswith("http://127.0.0.1:")
    assert served.post(b"[]", Host="graphs.example", Authorization="Bearer sesame").status_code == 200


def test_a_page_on_another_site_cannot_post(served):
    assert served.post(b"[]", **{"Content-Type": "text/plain"}).status_code == 415
    assert served.http.post("/v1/records", content=b"[]").status_code == 415
    preflight = served.http.options("/v1/records", headers={"Origin": "https://site.example"})
    assert preflight.status_code == 405
    assert served.post(b"[]", **{"Content-Type": "application/json; charset=utf-8"}).status_code == 200


def test_a_graph_expires_whole_counting_from_its_last_record(serve):
    served = serve(retention=100)
    kept, expiring = trace_id(1), trace_id(2)
    captured = value(b"private", trace=expiring)
    served.send(opening(kept), opening(expiring), captured, step(FIRST, expiring))
    served.now += 60
    served.send(step(trace=kept))
    assert served.listed() == [2, 1]
    served.now += 60
    assert served.listed() == [1]
    served.send(step(trace=expiring, slots={"input": handle(captured)}))
    (only,) = served.graph(expiring)["steps"]
    assert only["attempts"][0]["slots"]["input"]["state"] == "missing"


def test_the_oldest_graphs_are_deleted_to_free_space(serve, tmp_path):
    served = serve(retention_size=2 << 20)
    for number in range(40):
        served.now += 1
        served.send(value(b"x" * 200_000, trace=trace_id(number)), step(trace=trace_id(0)))
    *newest, still_growing = served.listed()
    assert still_growing == 0
    assert 6 <= len(newest) <= 9
    assert newest == list(range(39, 39 - len(newest), -1))
    served.stop()
    assert (tmp_path / "records.db").stat().st_size < 2.5 * (1 << 20)


def test_the_latest_graph_is_kept_even_if_it_alone_is_over_the_limit(serve):
    served = serve(retention_size=1 << 20)
    served.send(step(trace=trace_id(1)))
    served.send(value(b"x" * (2 << 20), trace=trace_id(2)))
    assert served.listed() == [2]
