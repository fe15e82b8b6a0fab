"""What a model call cost: by the user's rates, or else by those that `genai-prices` bundles."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from otel_bridge.configuration import setting, table_of
from otel_bridge.conventions.tokens import Usage
from otel_bridge.span_rules import caseless_glob


class _Rates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: float
    output: float = 0
    cache_read: float | None = None
    cache_write: float | None = None


class Price(NamedTuple):
    model: re.Pattern[str]
    rates: _Rates


def price(written: Any) -> Price:
    table = {"model": written[0], **written[1]} if isinstance(written, tuple) else dict(table_of(written))
    model, rates = caseless_glob(table.pop("model", None)), msgspec.convert(table, _Rates, strict=False)
    if not all(0 <= (rate or 0) < 1e9 for rate in msgspec.structs.astuple(rates)):
        raise ValueError("expected dollars for a million tokens")
    return Price(model, rates)


@dataclass(frozen=True)
class PriceSettings:
    prices: tuple[Price, ...] = setting(
        (),
        price,
        "dollars for a million tokens, as model=GLOB,input=2.5,output=10,cache_read=1.25",
        many=True,
    )

    def cost_of(self, usage: Usage, model: str, attributes: Mapping[str, Any], time_us: int) -> float | None:
        read = min(usage.cache_read_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        if rates := next((each.rates for each in self.prices if each.model.match(model)), None):
            cached = (read, rates.cache_read), (written, rates.cache_write)
            saved = sum(tokens * (rates.input - rate) for tokens, rate in cached if rate is not None)
            return (usage.input_tokens * rates.input - saved + usage.output_tokens * rates.output) / 1e6
        keys = "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider"
        named = str(next(filter(None, map(attributes.get, keys)), ""))[:100]
        if (provider := _provider_of(named, model)) is None:
            return None
        when = datetime.fromtimestamp(min(max(time_us / 1e6, 0), 1e11), UTC)
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        return _listed(provider, model, when, **counts, cache_read_tokens=read, cache_write_tokens=written)


@lru_cache(maxsize=1024)
def _provider_of(named: str, model: str) -> str | None:
    """Empty if only the model's name says. An SDK's name is often given for the gateway that it calls."""
    for provider in (named, "", "openai", "google") if model else ():
        with suppress(LookupError):
            _listed(provider, model, None, input_tokens=1)
            return provider
    return None


def _listed(provider: str, model: str, when: datetime | None, **counts: int) -> float:
    import genai_prices  # It takes longer to load than a small report takes.

    usage = genai_prices.Usage(**counts)
    found = genai_prices.calc_price(usage, model, provider_id=provider or None, genai_request_timestamp=when)
    return float(found.total_price)
