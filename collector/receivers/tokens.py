"""The senders' tokens, which follow their files, and the tenant that each stands for."""

from collections.abc import Mapping
from functools import partial

from collector.network.reloading import Reloading
from collector.network.tokens import bears_token
from collector.pipeline.tenants import TOP, about
from collector.receivers.settings import ReceiverSettings
from otel_bridge.configuration import token
from otel_bridge.errors import BridgeError, SettingError


class Unauthenticated(BridgeError):
    """The request lacks a receiver token."""


class Tokens:
    def __init__(self, settings: Mapping[str, ReceiverSettings]) -> None:
        self._tokens: dict[str, Reloading[tuple[str, ...]]] = {}
        for name, own in settings.items():
            files = [own.receiver_token_file] if own.receiver_token_file else []
            if files or own.receiver_token:
                with about(name):
                    self._tokens[name] = Reloading("receiver tokens", files, partial(_load, own))
        self.is_needed = TOP in self._tokens
        for each in (each for tokens in self._tokens.values() for each in tokens.value):
            if len(owners := self._owners(f"Bearer {each}")) > 1:
                raise SettingError(_given_twice(owners))

    def refresh(self, *, at_once: bool = False) -> None:
        for name, tokens in self._tokens.items():
            with about(name):
                tokens.refresh(at_once=at_once)

    def tenant_of(self, authorization: str | None) -> str:
        if len(owners := self._owners(authorization)) > 1:
            raise Unauthenticated(_given_twice(owners))
        # A tenant's mistyped or withdrawn token must not lead its spans to the top level's backend.
        if not owners and (self.is_needed or (self._tokens and authorization)):
            raise Unauthenticated("send the receiver's token as `Authorization: Bearer TOKEN`")
        return owners[0] if owners else TOP

    def _owners(self, authorization: str | None) -> list[str]:
        matches = partial(bears_token, authorization)
        return [name for name, tokens in self._tokens.items() if any(map(matches, tokens.value))]


def _given_twice(owners: list[str]) -> str:
    return "one receiver token is given to " + " and to ".join(name or "the top level" for name in owners)


def _load(settings: ReceiverSettings) -> tuple[str, ...]:
    given = (settings.receiver_token,) if settings.receiver_token else ()
    if not (file := settings.receiver_token_file):
        return given
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
        tokens = [token(line) for line in lines if line.strip()]
    except OSError as error:
        raise SettingError(f"cannot read receiver-token-file {file}: {error.strerror}") from None
    except ValueError:
        tokens = []
    if not tokens:
        raise SettingError(f"receiver-token-file {file} must hold tokens of printable ASCII, one on a line")
    return (*given, *tokens)
