"""TLS, tokens and keys, on the receivers and towards the backend. No secret reaches the log."""

import base64
import contextlib
import select
import shutil
import signal
import socket
import socketserver
import ssl
import threading
from types import SimpleNamespace

import grpc
import httpx
import pytest
import trustme

from collector.local.settings import ServerSettings
from collector.otlp.requests import LOG_RECORDS
from collector.receivers.settings import ReceiverSettings
from support.backend import Answer, RecordingBackend
from support.otlp import log, request, span
from support.program import ANY_PORTS, run
from support.waiting import eventually

PLAIN = request(span(1))


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    server, client = authority.issue_cert("127.0.0.1", "backend.test"), authority.issue_cert("client.test")
    stranger = trustme.CA().issue_cert("client.test")
    blobs = {"ca": authority.cert_pem}
    for name, issued in ("server", server), ("client", client), ("stranger", stranger):
        blobs |= {name: issued.cert_chain_pems[0], f"{name}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(directory / name)
    return SimpleNamespace(**{name: directory / name for name in blobs})


def accepted(collector, pki, identity=None):
    """Whether gRPC and HTTP take a request over TLS."""
    files = [getattr(pki, name) for name in (f"{identity}_key", identity)] if identity else []
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in (pki.ca, *files)))
    context, outcomes = ssl.create_default_context(cafile=pki.ca), [False, False]
    if identity:
        context.load_cert_chain(*reversed(files))
    with contextlib.suppress(grpc.RpcError):
        outcomes[0] = collector.send_grpc(PLAIN, credentials=credentials) is not None
    with contextlib.suppress(httpx.TransportError):
        url, headers = collector.http_url.replace("http", "https"), {"Content-Type": "application/x-protobuf"}
        outcomes[1] = httpx.post(
            f"{url}/v1/traces", content=PLAIN, headers=headers, verify=context
        ).is_success
    return outcomes


def send_one(collector):
    collector.offer(span(1))
    collector.advance(10)
    return collector


def trouble(collector):
    return eventually(lambda: collector.pipeline.dispatcher.trouble)


@pytest.fixture
def secure_backend(pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki.server, pki.server_key)
    context.load_verify_locations(pki.ca)
    with contextlib.closing(RecordingBackend(tls=context)) as server:
        server.context = context
        yield server


@pytest.fixture
def tunnel(secure_backend):
    """A proxy that joins every CONNECT to `secure_backend`, and keeps the heads that it was sent."""
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(65536).decode())
            with socket.create_connection(("127.0.0.1", secure_backend.port)) as onward:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {self.request: onward, onward: self.request}
                with contextlib.suppress(OSError):
                    while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                        peers[ready].sendall(data)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield SimpleNamespace(address=f"127.0.0.1:{server.server_address[1]}", heads=heads)
    server.shutdown()
    server.server_close()


def test_everything_binds_to_loopback_by_default():
    receiving = ReceiverSettings()
    assert all(at.is_loopback for at in (receiving.grpc, receiving.http, ServerSettings().listen))
    assert receiving.admin is None


def test_with_tls_both_receivers_refuse_plain_text(collect, pki):
    collector = collect("--tls-cert", pki.server, "--tls-key", pki.server_key)
    with pytest.raises(grpc.RpcError):
        collector.send_grpc(PLAIN)
    with pytest.raises(httpx.TransportError):
        collector.post(PLAIN)
    assert accepted(collector, pki) == [True, True]


def test_mutual_tls_admits_only_the_authoritys_clients_and_probes_use_the_admin_port(collect, pki):
    tls = "--tls-cert", pki.server, "--tls-key", pki.server_key, "--tls-client-ca", pki.ca
    collector = collect(*tls, "--admin", "0", "--log-format", "json")
    assert accepted(collector, pki) == accepted(collector, pki, "stranger") == [False, False]
    assert accepted(collector, pki, "client") == [True, True]
    admin = "http://" + collector.wait_for_log(r"health and metrics on ([\d.:]+)")[1]
    assert [httpx.get(admin + route).status_code for route in ("/healthz", "/readyz", "/metrics")] == [
        200
    ] * 3
    assert httpx.post(f"{admin}/v1/traces").status_code == 404
    collector.stop()
    assert [line for line in collector.log.splitlines() if not line.startswith('{"time"')] == []


def test_a_key_that_does_not_match_is_one_clear_line(pki, tmp_path, backend):
    tls = "--tls-cert", pki.server, "--tls-key", pki.client_key
    result = run("collect", *ANY_PORTS, "--data-dir", tmp_path, "--endpoint", backend.url, *tls)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == 2 and "cannot load tls-cert, tls-key" in line


@pytest.mark.parametrize("from_file", [False, True])
def test_both_receivers_ask_for_the_token(bench, tmp_path, from_file):
    (file := tmp_path / "token").write_text("sesame\n")
    collector = bench(**{"receiver_token_file": file} if from_file else {"receiver_token": "sesame"}).serve()
    for wrong in (None, "sesame", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame"):
        headers = {"authorization": wrong} if wrong else {}
        for route in ("/v1/traces", "/v1/logs"):
            reply = collector.post(PLAIN, route, headers)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        with pytest.raises(grpc.RpcError) as refusal:
            collector.send_grpc(PLAIN, metadata=list(headers.items()))
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert collector.post(PLAIN, headers={"authorization": b"Bearer \xff"}).status_code == 401
    assert not collector.counters.spans.received
    assert collector.post(PLAIN, headers={"authorization": "bearer sesame"}).status_code == 200
    collector.send_grpc(request(log(1, "x")), LOG_RECORDS, metadata=[("authorization", "Bearer sesame")])
    assert (collector.counters.spans.received, collector.counters.logs.received) == (1, 1)


def test_the_collector_shows_its_own_local_server_the_token(start, tmp_path):
    collector = start(
        "collect", *ANY_PORTS, "--data-dir", tmp_path, "--settle", "0", "--server-token", "sesame"
    )
    collector.post(PLAIN)
    url, token = f"{collector.server_url}/v1/traces", {"Authorization": "Bearer sesame"}
    eventually(lambda: httpx.get(url, headers=token).json()["traces"])
    assert httpx.get(url).status_code == 401
    assert httpx.get(url, headers=token | {"Host": "graphs.test"}).status_code == 403


def test_records_wait_for_a_backend_that_is_not_vouched_for(bench, secure_backend, pki):
    doubting = send_one(bench(endpoint=secure_backend.url))
    assert "CERTIFICATE_VERIFY_FAILED" in trouble(doubting)
    doubting.stop()
    bench(endpoint=secure_backend.url, ca_file=pki.ca)
    assert secure_backend.graph().outline() == ["0 s1"]


def test_a_client_certificate_is_shown_to_the_backend(bench, secure_backend, pki):
    secure_backend.context.verify_mode = ssl.CERT_REQUIRED
    anonymous = send_one(bench(endpoint=secure_backend.url, ca_file=pki.ca))
    assert trouble(anonymous) and not secure_backend.posts
    anonymous.stop()
    bench(endpoint=secure_backend.url, ca_file=pki.ca, client_cert=pki.client, client_key=pki.client_key)
    assert secure_backend.graph().outline() == ["0 s1"]


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_proxy_carries_tls_and_never_sees_the_key(
    bench, secure_backend, tunnel, pki, monkeypatch, by_variable
):
    proxy = f"http://user:word@{tunnel.address}"
    if by_variable:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
    host = "backend.test" if by_variable else "127.0.0.1"
    settings = {"endpoint": f"https://{host}:{secure_backend.port}", "ca_file": pki.ca, "api_key": "sesame"}
    send_one(bench(**settings, proxy=None if by_variable else proxy))
    assert secure_backend.graph().outline() == ["0 s1"]
    assert tunnel.heads[0].startswith(f"CONNECT {host}:{secure_backend.port} ")
    assert base64.b64encode(b"user:word").decode() in tunnel.heads[0] and "sesame" not in tunnel.heads[0]


def test_a_key_file_may_be_replaced_while_records_wait(bench, backend, tmp_path):
    (file := tmp_path / "key").write_text("expired\n")
    backend.fault = lambda _, headers: headers["Authorization"] != "Bearer renewed" and Answer(401)
    collector = send_one(bench(api_key_file=file))
    assert "401" in trouble(collector)
    file.unlink()
    eventually(lambda: "cannot read" in trouble(collector))
    file.write_text("renewed\n")
    assert backend.graph().outline() == ["0 s1"]


def test_a_redirect_is_not_followed_with_the_key(bench, backend):
    with contextlib.closing(RecordingBackend()) as elsewhere:
        location = elsewhere.url.replace("//", "//user:hush-1@") + "/v1/records?code=hush-2"
        backend.fault = lambda *_: Answer(308, headers={"Location": location})
        said = trouble(send_one(bench(api_key="sesame")))
        assert elsewhere.url in said and "hush" not in said and not elsewhere.posts


@pytest.mark.parametrize("in_url", [False, True])
def test_no_secret_reaches_the_log_the_metrics_or_the_disk(collect, backend, tmp_path, in_url):
    def echo(records, headers):
        said = " ".join([headers["X-Path"], headers["Authorization"], *headers["X-Team"].split()[::-1]])
        if len(backend.posts) < 2:
            return Answer((401, 500)[len(backend.posts)], said.encode())
        return Answer(200, b'{"rejected": [{"index": 0, "code": "no", "message": "%s"}]}' % said.encode())

    backend.fault = echo
    endpoint = backend.url.replace("//", "//user:hush-password@" if in_url else "//") + "?key=hush-query"
    secrets = "--api-key", "hush-key", "--headers", "X-Team=Token hush-team", "--receiver-token", "hush-token"
    collector = collect("--endpoint", endpoint, "--log-level", "debug", *secrets)
    collector.post(PLAIN, headers={"Authorization": "Bearer hush-wrong"})
    with socket.create_connection(("127.0.0.1", httpx.URL(collector.http_url).port)) as connection:
        connection.sendall(b"POST /v1/traces HTTP/1.1\r\nAuthorization : Bearer hush-token\0\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    collector.post(PLAIN, headers={"Authorization": "Bearer hush-token"})
    collector.wait_for_log("rejected a record")
    metrics = collector.get("/metrics").text
    collector.stop()

    assert collector.log.count("[secret]") >= 9
    files = [file.read_bytes().decode("latin-1") for file in (tmp_path / "data").iterdir()]
    for text in (collector.log, metrics, *files):
        assert "hush" not in text and base64.b64encode(b"user:hush-password").decode() not in text


def admitted(collector, *tokens):
    """Those of the tokens that are taken. Both receivers must agree."""
    taken = []
    for token in tokens:
        headers, over_grpc = {"authorization": f"Bearer {token}"}, False
        with contextlib.suppress(grpc.RpcError):
            over_grpc = collector.send_grpc(PLAIN, metadata=list(headers.items())) is not None
        assert collector.post(PLAIN, headers=headers).is_success == over_grpc
        taken += [token] * over_grpc
    return taken


def test_several_tokens_are_taken_and_their_file_is_followed(bench, tmp_path, caplog):
    (file := tmp_path / "tokens").write_text("one\r\n\ntwo\n")
    collector = bench(receiver_token="a", receiver_token_file=file).serve()
    refresh = collector.handler.credentials.refresh
    assert admitted(collector, "a", "b", "one", "two", "three") == ["a", "one", "two"]
    for half_written in ("t", "two\nthr"):
        file.write_text(half_written)
        refresh()
    assert admitted(collector, "one", "t", "thr") == ["one"]
    file.write_text("two\nthree\n")
    refresh(), refresh()
    assert admitted(collector, "a", "one", "two", "three") == ["a", "two", "three"]
    for warnings, spoil in enumerate(
        [lambda: file.write_text(""), lambda: file.write_bytes(b"hush\xff"), file.unlink], 1
    ):
        spoil()
        refresh(), refresh(), refresh()
        assert admitted(collector, "hush", "three") == ["three"]
        assert caplog.text.count("kept the previous receiver tokens") == warnings
    assert "receiver-token-file" in caplog.text and "hush" not in caplog.text


def test_certificates_and_the_client_ca_are_followed_while_running(collect, pki, tmp_path):
    authority, renewed = trustme.CA(), SimpleNamespace(**{name: tmp_path / name for name in vars(pki)})
    authority.cert_pem.write_to_path(renewed.ca)
    for name, host in ("server", "127.0.0.1"), ("client", "client.test"):
        issued = authority.issue_cert(host)
        issued.cert_chain_pems[0].write_to_path(getattr(renewed, name))
        issued.private_key_pem.write_to_path(getattr(renewed, f"{name}_key"))
    old_client = SimpleNamespace(**vars(pki) | {"ca": renewed.ca})
    cert, key, ca = (
        shutil.copy(file, tmp_path / f"live-{file.name}") for file in (pki.server, pki.server_key, pki.ca)
    )
    collector = collect("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca)

    shutil.copy(renewed.server, cert)
    collector.process.send_signal(signal.SIGHUP)
    collector.wait_for_log("kept the previous TLS certificates: cannot load tls-cert, tls-key")
    shutil.copy(renewed.server_key, key)
    ca.write_bytes(renewed.ca.read_bytes()[:200])
    collector.process.send_signal(signal.SIGHUP)
    collector.wait_for_log("kept the previous TLS certificates: cannot load tls-client-ca")
    assert accepted(collector, pki, "client") == [True, True]

    shutil.copy(renewed.ca, ca)
    collector.wait_for_log("reloaded the TLS certificates")
    assert accepted(collector, renewed, "client") == [True, True]
    assert accepted(collector, old_client, "client") == accepted(collector, old_client) == [False, False]
    assert collector.stop() == 0


def test_sighup_does_not_end_the_local_server(start, tmp_path):
    server = start("serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path)
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("SIGHUP")
    assert httpx.get(f"{server.server_url}/v1/traces").is_success and server.stop() == 0
