"""Reads the `[tenants.NAME]` tables, and says what a tenant inherits from the top level."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from collector.kafka.settings import KafkaSettings
from collector.pipeline.tenants import FOLDER
from collector.pipeline.wiring import Options
from collector.receivers.settings import ReceiverSettings
from collector.storage.settings import DataSettings
from otel_bridge import configuration
from otel_bridge.configuration import Group, setting, text
from otel_bridge.errors import SettingError
from otel_bridge.settings import DeliverySettings

Table = Mapping[str, Any]

_TOKENS = "receiver_token", "receiver_token_file"
_TOPICS = "kafka_spans_topic", "kafka_logs_topic"
_KEYS = {*_TOKENS, *_TOPICS, *(each.name for each in configuration.fields(*Options.__annotations__.values()))}
_API_KEY, _CERTIFICATE = ("api_key", "api_key_file"), ("client_cert", "client_key")


@dataclass(frozen=True)
class TenantChoice:
    tenant: str | None = setting(None, text, "only this tenant of the config file")


def tenant_tables(written: Any) -> dict[str, Table]:
    if not isinstance(written, dict):
        raise SettingError("tenants must be tables, as [tenants.NAME]")
    tables: dict[str, Table] = {}
    for name, table in written.items():
        # A name is a folder, and a part of Kafka's names.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
            raise SettingError(
                f"bad tenant name {name!r}: expected a letter or digit, then up to 62 of those or of . _ -"
            )
        if twin := next((other for other in tables if other.lower() == name.lower()), None):
            raise SettingError(f"the tenants {twin} and {name} would share a folder on some disks")
        if not isinstance(table, dict):
            raise SettingError(f"tenants.{name} must be a table, as [tenants.{name}]")
        tables[name] = {key.replace("-", "_"): value for key, value in table.items()}
        for key in sorted(tables[name].keys() - _KEYS):
            raise SettingError(f"unknown key {key!r} in [tenants.{name}], or one that only the top level has")
    return tables


def of_tenant(top: Group, name: str, table: Table) -> Group:
    """One group of the top level's settings, as the tenant has it."""
    own = {
        field.name: configuration.parse_field(field, table[field.name], f"{field.name} in [tenants.{name}]")
        for field in configuration.fields(type(top))
        if field.name in table
    }
    return cast(Group, replace(cast(Any, top), **_not_inherited(top, name, own) | own))


def _not_inherited(top: Any, name: str, own: Table) -> dict[str, Any]:
    match top:
        case DataSettings():
            return {"data_dir": top.directory / FOLDER / name}
        case ReceiverSettings():
            return dict.fromkeys(_TOKENS)
        case KafkaSettings():
            topics = {key: f"{getattr(top, key)}.{name}" for key in _TOPICS}
            return topics | {"kafka_group": f"{top.kafka_group}.tenant.{name}"}
        case DeliverySettings():
            if not own.get("endpoint", top.endpoint):
                raise SettingError(
                    f"[tenants.{name}] needs an endpoint: the local server does not keep tenants apart"
                )
            if str(own.get("endpoint", top.endpoint)).rstrip("/") != str(top.endpoint).rstrip("/"):
                return {**dict.fromkeys(_API_KEY + _CERTIFICATE), "headers": ()}
            # What it inherits must not win over a credential of its own, given in another way.
            given = {
                *own,
                *("api_key" for key, _ in own.get("headers", ()) if key.lower() == "authorization"),
            }
            return {key: None for pair in (_API_KEY, _CERTIFICATE) if given & {*pair} for key in pair}
    return {}


def require_own_topics(tenants: Mapping[str, KafkaSettings]) -> None:
    readers: dict[str, str] = {}
    for name, settings in tenants.items():
        for topic in (getattr(settings, key) for key in _TOPICS):
            if (other := readers.setdefault(topic, name)) != name:
                raise SettingError(f"the topic {topic} is given to {name} and to {other or 'the top level'}")
