"""Tells stores from files among a command's operands."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import httpx

from collector.history.stores.api import StoreApi
from collector.history.stores.client import StoreClient
from collector.history.stores.jaeger import Jaeger
from collector.history.stores.tempo import Tempo
from collector.history.stores.zipkin import Zipkin
from otel_bridge.configuration import setting
from otel_bridge.errors import SettingError
from otel_bridge.settings import header, url

APIS: dict[str, type[StoreApi]] = {"jaeger": Jaeger, "tempo": Tempo, "zipkin": Zipkin}
_LOOKS_LIKE_STORE = re.compile(rf"[\w+.-]+://|({'|'.join(APIS)})\+", re.IGNORECASE)


@dataclass(frozen=True)
class SourceSettings:
    source_headers: tuple[tuple[str, str], ...] = setting(
        (), header, "a header for the stores, as NAME=VALUE: credentials, or a tenant", many=True, secret=True
    )


class StoreAddress(NamedTuple):
    kind: str
    url: httpx.URL

    def open(self, settings: SourceSettings, give_up_after: float) -> StoreApi:
        api = APIS[self.kind]
        return api(StoreClient(self.kind, self.url, settings.source_headers, give_up_after, api.PING))


def split_operands(operands: Iterable[str]) -> tuple[list[str], list[StoreAddress]]:
    """The files, and each store once."""
    files, stores = [], {}
    for operand in operands:
        if _LOOKS_LIKE_STORE.match(operand) and not os.path.exists(operand):
            stores[operand] = _address(operand)
        else:
            files.append(operand)
    return files, [stores[key] for key in sorted(stores)]


def _address(operand: str) -> StoreAddress:
    kind, _, rest = operand.partition("+")
    try:
        if kind.lower() in APIS:
            return StoreAddress(kind.lower(), url(rest))
    except ValueError:
        pass
    # The operand may hold a password.
    raise SettingError("a store is jaeger+URL, tempo+URL or zipkin+URL, such as jaeger+http://jaeger:16686")
