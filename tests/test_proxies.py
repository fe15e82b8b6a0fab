import contextlib
import select
import socket
import socketserver
import sys
import threading
import urllib.request

import httpx
import pytest

from otel_bridge.configuration import load
from otel_bridge.delivery.protocol import Backend, Unanswered
from otel_bridge.delivery.proxies import environment_proxy
from otel_bridge.errors import SettingError
from otel_bridge.settings import DeliverySettings
from support.otlp import span


def deliver_one(collector):
    collector.offer(span(1))
    collector.advance(100)
    collector.deliver()


@pytest.mark.parametrize(
    "variable",
    ["NO_PROXY=fd00::/8,[::1]", "ALL_PROXY=socks5://127.0.0.1:1", "HTTP_PROXY=ftp://[", "no_proxy=:["],
)
def test_no_variable_comes_between_us_and_a_loopback_backend(bench, backend, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    deliver_one(bench())
    assert backend.graph().outline() == ["0 s1"]


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3", "11.1.2.3"),
        ("fd00::/8", "[fd00::5]", "[fe00::5]"),
        ("x, fd00::1", "[fd00:0::1]:8", "[fd00::2]"),
        ("[fd00::1]:80", "[fd00::1]", "[fd00::1]:81"),
        ("Example.test", "a.example.test", "anexample.test"),
        (".example.test", "a.example.test", "example.test"),
        ("*.example.test:81", "a.example.test:81", "a.example.test"),
        ("http://a.test,https://b.test", "a.test", "b.test"),
        ("/,:[,.", "localhost", "localhost.test"),
        ("", "[::1]", "a.test"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert environment_proxy(httpx.URL(f"http://{direct}")) is None
    assert environment_proxy(httpx.URL(f"http://{proxied}")) == "http://proxy.test:3128"
    monkeypatch.setenv("NO_PROXY", "*")
    assert environment_proxy(httpx.URL(f"http://{proxied}")) is None


def test_an_unusable_proxy_is_named_but_not_shown(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://user:hunter2@proxy.test")
    with pytest.raises(SettingError, match="ALL_PROXY") as raised:
        environment_proxy(httpx.URL("https://a.test"))
    assert "hunter2" not in str(raised.value)


def test_only_a_socks_proxy_needs_socksio(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", "socks5://proxy.test")
    assert environment_proxy(httpx.URL("http://localhost")) is None
    with pytest.raises(SettingError, match=r"ALL_PROXY.*pip install"):
        environment_proxy(httpx.URL("https://a.test"))


def test_macos_is_never_asked_for_its_proxies(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(urllib.request, "getproxies", lambda: pytest.fail("the system was asked"))
    assert environment_proxy(httpx.URL("https://a.test")) is None


def test_records_pass_through_a_socks_proxy(bench, backend, monkeypatch):
    asked = []

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(256)
            self.request.sendall(b"\5\0")
            asked.append(self.request.recv(256))
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            with (
                socket.create_connection(("127.0.0.1", backend.port)) as onward,
                contextlib.suppress(OSError),
            ):
                peers = {self.request: onward, onward: self.request}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        deliver_one(bench(endpoint="http://backend.test"))
        proxy.shutdown()
    assert backend.graph().outline() == ["0 s1"] and b"backend.test" in asked[0]


def test_a_silent_socks_proxy_times_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{silent.getsockname()[1]}")
        settings = load(DeliverySettings, {"endpoint": "http://backend.test", "timeout": "50ms"}, {})
        with (
            contextlib.closing(Backend(settings)) as client,
            pytest.raises(Unanswered, match=r"SOCKS.*timed out"),
        ):
            client.post(b"{}\n", 1)
