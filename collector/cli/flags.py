"""Makes the command line from the declared settings."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from collector.cli.logs import LogSettings
from otel_bridge import configuration
from otel_bridge.errors import SettingError
from otel_bridge.settings import ProcessSettings

Group = TypeVar("Group")

_PRECEDENCE = (
    "Each flag is also a variable (--max-disk is OTEL_BRIDGE_MAX_DISK) and a key in the config file "
    "(max_disk), in that order of precedence."
)


class Given:
    """What the user gave: flags and operands in `arguments`, and behind them the variables and config."""

    def __init__(self, arguments: argparse.Namespace, config: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self._config = config

    def settings(self, group: type[Group]) -> Group:
        return configuration.load(group, vars(self.arguments), self._config)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message} (see {self.prog} --help)")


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
    config = configuration.read_config(parsed.config, {field.name for field in configuration.fields(*groups)})
    return commands[parsed.command], Given(parsed, config)


def _add_flag(parser: argparse.ArgumentParser, field: "dataclasses.Field[Any]") -> None:
    about, flag = field.metadata, "--" + field.name.replace("_", "-")
    default = about["written"]
    note = "; may be repeated" if about["many"] else "" if default is None else f" (default: {default})"
    described = (about["help"] + note).replace("%", "%%")
    if about["parse"] is configuration.switch:
        parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=described)
    else:
        parser.add_argument(flag, action="append" if about["many"] else "store", metavar="X", help=described)
