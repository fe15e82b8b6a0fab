"""Makes the command line from the declared settings."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from collector.cli.logs import LogSettings
from collector.cli.tenant_settings import TenantChoice, of_tenant, tenant_tables
from collector.pipeline.tenants import TOP, about
from collector.pipeline.wiring import Options
from collector.storage.settings import DataSettings
from otel_bridge import configuration
from otel_bridge.errors import SettingError
from otel_bridge.settings import ProcessSettings

Group = TypeVar("Group")

_PRECEDENCE = (
    "Each flag is also a variable (--max-disk is OTEL_BRIDGE_MAX_DISK) and a key in the config file "
    "(max_disk), in that order of precedence."
)


@dataclasses.dataclass
class Given:
    """What the user gave: flags and operands in `arguments`, and behind them the variables and config."""

    arguments: argparse.Namespace
    config: Mapping[str, Any] = dataclasses.field(repr=False)
    tenant: str = TOP

    def __post_init__(self) -> None:
        self._tables = tenant_tables(self.config.get("tenants", {}))

    def settings(self, group: type[Group]) -> Group:
        top = configuration.load(group, vars(self.arguments), self.config)
        with about(self.tenant):
            return of_tenant(top, self.tenant, self._tables[self.tenant]) if self.tenant else top

    @property
    def directory(self) -> Path:
        return self.settings(DataSettings).directory

    @property
    def options(self) -> Options:
        return Options(*map(self.settings, Options.__annotations__.values()))

    def tenants(self) -> "dict[str, Given]":
        """As each tenant sees it, the top level first."""
        return {name: dataclasses.replace(self, tenant=name) for name in (TOP, *self._tables)}

    def chosen_tenants(self) -> "dict[str, Given]":
        tenants, name = self.tenants(), self.settings(TenantChoice).tenant
        if name and name not in tenants:
            raise SettingError(f"the config file has no tenant {name!r}")
        return {name: tenants[name]} if name else tenants


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message} (see {self.prog} --help)")


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} is given twice: records go to one backend, or one for each tenant")
        setattr(namespace, self.dest, values)


def parse(commands: Mapping[str, ModuleType], arguments: Sequence[str] | None) -> tuple[ModuleType, Given]:
    parser = _Parser(
        prog="otel-bridge",
        description="Turns OpenTelemetry traces into execution graphs.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"otel-bridge {version('otel-bridge')}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in commands.items():
        own = subparsers.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, epilog=_PRECEDENCE, allow_abbrev=False
        )
        own.add_argument("--config", metavar="FILE", help="a TOML file of settings")
        if hasattr(command, "add_operands"):
            command.add_operands(own)
        for field in configuration.fields(*command.SETTINGS, LogSettings):
            _add_flag(own, field)
    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        # What follows a misspelt flag may be a secret.
        flag = next((word.partition("=")[0] for word in unknown if word.startswith("-")), unknown[0])
        raise SettingError(f"unknown argument {flag} (see otel-bridge {parsed.command} --help)")
    # One file may serve every command, and the exporter too.
    groups = {LogSettings, ProcessSettings, *(g for command in commands.values() for g in command.SETTINGS)}
    known = {"tenants", *(field.name for field in configuration.fields(*groups))}
    return commands[parsed.command], Given(parsed, configuration.read_config(parsed.config, known))


def _add_flag(parser: argparse.ArgumentParser, field: "dataclasses.Field[Any]") -> None:
    declared, flag = field.metadata, "--" + field.name.replace("_", "-")
    default = declared["written"]
    note = "; may be repeated" if declared["many"] else "" if default is None else f" (default: {default})"
    described = (declared["help"] + note).replace("%", "%%")
    if declared["parse"] is configuration.switch:
        parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=described)
    else:
        action = "append" if declared["many"] else _Once if field.name == "endpoint" else "store"
        parser.add_argument(flag, action=action, metavar="X", help=described)
