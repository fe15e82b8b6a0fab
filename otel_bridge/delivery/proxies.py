"""Chooses the proxy for one endpoint from the environment.

httpx builds a route for every proxy variable and NO_PROXY entry, and fails on any that it cannot read.
"""

import ipaddress
import re
import sys
import urllib.request
from functools import partial
from importlib.util import find_spec
from typing import Any

import httpx

from otel_bridge.errors import SettingError

_SCHEMES = ("http", "https", "socks5", "socks5h")
_LOOPBACK = "localhost,127.0.0.0/8,::1,::ffff:127.0.0.0/104,0.0.0.0,::"
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d{1,5})")


def environment_proxy(endpoint: httpx.URL) -> httpx.URL | None:
    # Asking macOS for its own settings can crash a forked process, and a library cannot tell that it is one.
    is_macos = sys.platform == "darwin"
    proxies = urllib.request.getproxies_environment() if is_macos else urllib.request.getproxies()
    exempt = f"{_LOOPBACK},{proxies.get('no', '')}".lower().replace(",", " ").split()
    kind = endpoint.scheme if proxies.get(endpoint.scheme) else "all"
    if not (written := proxies.get(kind)) or any(_matches(entry, endpoint) for entry in exempt):
        return None
    try:
        proxy = httpx.URL(written if "://" in written else f"http://{written}")
    except (httpx.InvalidURL, ValueError):
        proxy = httpx.URL()
    if proxy.scheme not in _SCHEMES or not proxy.host:
        # The value may hold a password.
        raise SettingError(
            f"{kind.upper()}_PROXY is not an http, https or socks5 URL: "
            f"correct it, or add {endpoint.host} to NO_PROXY"
        )
    # The library may be installed without its dependencies, and needs this one for nothing else.
    if proxy.scheme.startswith("socks") and not find_spec("socksio"):
        raise SettingError(f"{kind.upper()}_PROXY is a SOCKS proxy: pip install 'httpx[socks]'")
    return proxy


def socks_extensions(proxy: httpx.URL | None, timeout: float) -> dict[str, Any]:
    """For each request. httpcore gives a SOCKS handshake no timeout, and passes on its parser's errors."""

    def watch_handshake(event: str, info: dict[str, Any]) -> None:
        if event.endswith(".setup_socks5_connection.started"):
            info["stream"].read = partial(info["stream"].read, timeout=timeout)
        elif event.endswith(".setup_socks5_connection.failed"):
            raise httpx.ProxyError(f"the SOCKS handshake failed: {info['exception']}")

    return {"trace": watch_handshake} if proxy and proxy.scheme.startswith("socks") else {}


def _matches(entry: str, endpoint: httpx.URL) -> bool:
    """An entry is `*`, a domain, an address or a CIDR range, with or without a scheme and a port."""
    scheme, _, host = entry.rstrip("/").rpartition("://")
    if scheme not in ("", "all", endpoint.scheme):
        return False
    if with_port := _HOST_AND_PORT.fullmatch(host):
        host = with_port[1]
        if int(with_port[2]) != (endpoint.port or (443 if endpoint.scheme == "https" else 80)):
            return False
    try:
        network = ipaddress.ip_network(host.replace("[", "").replace("]", ""), strict=False)
        return ipaddress.ip_address(endpoint.host) in network
    except ValueError:
        name, domain = endpoint.host.rstrip("."), host.lstrip("*").rstrip(".")
        # With a leading dot, only the names below the domain.
        return host == "*" or name == domain or name.endswith("." + domain.removeprefix("."))
