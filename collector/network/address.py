"""Addresses to listen on."""

import ipaddress
import os
import re
from typing import Any, NamedTuple

from otel_bridge.errors import BridgeError


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def address(written: Any) -> Address:
    """Parses `HOST:PORT`. A bare port is on loopback; port 0 lets the system choose."""
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", str(written))
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def listen_failure(at: Address, error: Exception) -> BridgeError:
    number = getattr(error, "errno", None) or 0
    return BridgeError(f"cannot listen on {at}: {os.strerror(number) if number > 0 else error}")
