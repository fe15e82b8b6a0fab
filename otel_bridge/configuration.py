"""Declares a setting once, and reads it from an argument, the environment or a TOML file."""

import dataclasses
import math
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from otel_bridge.errors import SettingError

Group = TypeVar("Group")
Parser = Callable[[Any], Any]
# Attribute keys hold no commas, so a list of them may also be written with commas.
Many = bool | Literal["keys"]

ENVIRONMENT_PREFIX = "OTEL_BRIDGE_"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


def setting(default: Any, parse: Parser, help: str, *, many: Many = False, secret: bool = False) -> Any:
    """A dataclass field. `default` is written as a user would write it; `many` makes a tuple."""
    value = None if default is None else _parsed(default, parse, many)
    about = {"parse": parse, "help": help, "many": many, "secret": secret, "written": default}
    return dataclasses.field(default=value, repr=not secret, metadata=about)


def load(group: type[Group], given: Mapping[str, Any], config: Mapping[str, Any]) -> Group:
    """Fills a group of settings from `given`, then `OTEL_BRIDGE_*`, then the config file."""
    values = {}
    for field in fields(group):
        variable = ENVIRONMENT_PREFIX + field.name.upper()
        sources = (
            (field.name.replace("_", "-"), given.get(field.name)),
            (variable, os.environ.get(variable) or None),
            (f"{field.name} in the config file", config.get(field.name)),
        )
        for source, written in sources:
            if written is not None:
                values[field.name] = parse_field(field, written, source)
                break
    return group(**values)


def parse_field(field: "dataclasses.Field[Any]", written: Any, source: str) -> Any:
    try:
        return _parsed(written, field.metadata["parse"], field.metadata["many"])
    except (ValueError, TypeError, OverflowError, re.error) as error:
        shown = "" if field.metadata["secret"] else f" {written!r}"
        raise SettingError(f"bad value{shown} for {source}: {error}") from None


def fields(*groups: type[Any]) -> "list[dataclasses.Field[Any]]":
    return [field for group in groups for field in dataclasses.fields(group)]


def read_config(path: str | os.PathLike[str] | None, known: Collection[str] | None = None) -> dict[str, Any]:
    """The keys of the file at `path` or `OTEL_BRIDGE_CONFIG`. With `known`, any other key is refused."""
    path = path or os.environ.get(ENVIRONMENT_PREFIX + "CONFIG")
    if not path:
        return {}
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read the config file {path}: {error}") from None
    config = {key.replace("-", "_"): value for key, value in document.items()}
    for key in config:
        if known is not None and key not in known:
            raise SettingError(f"unknown key {key!r} in the config file {path}")
    return config


def _parsed(written: Any, parse: Parser, many: Many) -> Any:
    if not many:
        return parse(written)
    if isinstance(written, str):
        # Commas occur in patterns and header values, so a list in a variable is a TOML array.
        written = tomllib.loads(f"items = {written}")["items"] if _is_array(written) else [written]
    if many == "keys":
        written = [key.strip() for item in written for key in re.split(r",(?![^\[]*\])", text(item))]
    return tuple(map(parse, written.items() if isinstance(written, Mapping) else written))


def _is_array(written: str) -> bool:
    return re.fullmatch(r"""\[\s*(["'].*["'],?\s*)?\]""", written.strip(), re.DOTALL) is not None


def _quantity(written: Any, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+) *([a-z]*)", str(written).strip().lower())
    if not match or match[2] not in units or math.isinf(float(match[1])):
        raise ValueError(f"expected {expected}")
    return float(match[1]) * units[match[2]]


def duration(written: Any) -> float:
    return _quantity(written, _SECONDS, "seconds, or a number with ms, s, m, h or d")


def size(written: Any) -> int:
    return int(_quantity(written, _BYTES, "bytes, or a number with KiB, MiB or GiB"))


def share(written: Any) -> float:
    expected = "a number from 0 to 1"
    if (value := _quantity(written, {"": 1}, expected)) > 1:
        raise ValueError(f"expected {expected}")
    return value


def count(written: Any) -> int:
    if not re.fullmatch(r"[1-9]\d*", str(written)):
        raise ValueError("expected a whole number above 0")
    return int(written)


def at_least(least: str, parse: Parser) -> Parser:
    def parse_bounded(written: Any) -> Any:
        if (value := parse(written)) < parse(least):
            raise ValueError(f"the least is {least}")
        return value

    return parse_bounded


def switch(written: Any) -> bool:
    word = str(written).lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("true", "1", "yes", "on")


def one_of(*choices: str) -> Parser:
    def parse_choice(written: Any) -> str:
        if (word := str(written).strip().lower()) not in choices:
            raise ValueError("expected " + " or ".join(choices))
        return word

    return parse_choice


def text(written: Any) -> str:
    if not isinstance(written, str) or not written:
        raise ValueError("expected text")
    return written


def table_of(written: Any) -> Mapping[str, Any]:
    """A table, or the same as text: `name=charge*,retryable=false`."""
    if isinstance(written, str):
        return dict(part.strip().partition("=")[::2] for part in re.split(r",(?= *\w+=)", written))
    if not isinstance(written, Mapping):
        raise ValueError("expected a table")
    return written


def token(written: Any) -> str:
    if not re.fullmatch(r"[ -~]+", text(written).strip()):
        raise ValueError("expected printable ASCII on one line")
    return str(written).strip()


def path(written: Any) -> Path:
    return Path(written).expanduser()


def existing_file(written: Any) -> Path:
    if not path(written).is_file():
        raise ValueError("no such file")
    return path(written)


def read_token(file: Path) -> str:
    try:
        return token(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read {file}: {error.strerror}") from None
    except ValueError:
        raise SettingError(f"{file} must hold one line of printable ASCII") from None
