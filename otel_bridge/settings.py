"""The settings that the exporter and the program share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from otel_bridge.configuration import (
    at_least,
    count,
    duration,
    existing_file,
    one_of,
    path,
    setting,
    share,
    size,
    switch,
    text,
    token,
)
from otel_bridge.span_rules import (
    RetryRule,
    SpanRule,
    StatusRule,
    caseless_glob,
    glob,
    keep_rule,
    retry_rule,
    status_rule,
)

DEFAULT_ENDPOINT = "http://127.0.0.1:4320"


def url(written: Any) -> httpx.URL:
    try:
        parsed = httpx.URL(text(written).strip())
        usable = parsed.scheme in ("http", "https") and re.fullmatch(rb"[\w.:-]+", parsed.raw_host)
    except httpx.InvalidURL:
        usable = False
    if not usable or (parsed.port or 0) > 65535:
        raise ValueError("expected a URL such as https://graphs.example.com")
    return parsed


def destination(written: Any) -> httpx.URL:
    scheme, _, name = text(written).strip().partition(":")
    if scheme.lower() != "file" or not name:
        return url(written)
    return httpx.URL(path(name.removeprefix("//")).absolute().as_uri())


def header(written: Any) -> tuple[str, str]:
    name, *value = re.split("[=:]", written, maxsplit=1) if isinstance(written, str) else written
    if not value or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name.strip(), re.ASCII):
        raise ValueError("expected NAME=VALUE")
    return name.strip(), token(value[0])


def expression(written: Any) -> re.Pattern[str]:
    return written if isinstance(written, re.Pattern) else re.compile(text(written))


Patterns = tuple[re.Pattern[str], ...]


@dataclass(frozen=True)
class GraphSettings:
    ids: str = setting(
        "trace", one_of("trace", "derived"), "'derived' keeps every graph off the OpenTelemetry trace id"
    )
    max_slot: int = setting("1MiB", at_least("4KiB", size), "the most that one slot keeps")
    observe_retries: bool = setting(True, switch, "group a repeat of a failed call with no other evidence")
    retry_rules: tuple[RetryRule, ...] = setting(
        (), retry_rule, "say which spans retry, as name=GLOB,retryable=false", many=True
    )
    retry_counters: tuple[str, ...] = setting((), text, "an attribute that counts attempts", many="keys")
    retry_ignore_keys: Patterns = setting(
        (), glob, "do not compare attributes that match this glob when looking for retries", many="keys"
    )
    status_rules: tuple[StatusRule, ...] = setting(
        (), status_rule, "say which spans failed, as name=GLOB,status=ok or status=error", many=True
    )
    input_keys: tuple[str, ...] = setting((), text, "an attribute that holds a span's input", many="keys")
    output_keys: tuple[str, ...] = setting((), text, "an attribute that holds a span's output", many="keys")
    capture_content: bool = setting(True, switch, "false keeps only structure, timing and status")
    redact_defaults: bool = setting(True, switch, "redact passwords, keys, tokens and cookies")
    redact_keys: Patterns = setting(
        (), caseless_glob, "redact values whose key matches this glob", many="keys"
    )
    redact_patterns: Patterns = setting((), expression, "redact text that matches this regex", many=True)
    filter_names: Patterns = setting((), glob, "leave out spans whose name matches this glob", many=True)
    filter_scopes: Patterns = setting((), glob, "leave out spans whose scope matches this glob", many=True)
    drop_traces: Patterns = setting(
        (), glob, "leave out traces whose root's name, route or path matches this glob", many=True
    )
    sample_rate: float = setting(1, share, "the share to keep of graphs with no failure, retry or loss")
    keep_slower: float | None = setting(None, duration, "when sampling, keep graphs that last this long")
    keep_rules: tuple[SpanRule, ...] = setting(
        (), keep_rule, "when sampling, keep graphs with such a span, as name=GLOB or attribute=KEY", many=True
    )

    def named_rules(self) -> dict[str, SpanRule]:
        kinds = {"retry": self.retry_rules, "status": self.status_rules, "keep": self.keep_rules}
        return {f"rule {n} of {kind}-rules": rule for kind in kinds for n, rule in enumerate(kinds[kind], 1)}


@dataclass(frozen=True)
class WaitSettings:
    settle: float = setting("10s", duration, "silence before spans that lead to a root are placed")
    orphan_wait: float = setting("30s", duration, "the same, for spans whose remote parent is missing")
    max_wait: float = setting("10m", duration, "the same, for spans whose local parent is missing")
    remember: float = setting("1h", duration, "how long a trace is remembered after its last arrival")


@dataclass(frozen=True)
class DeliverySettings:
    # URLs may hold credentials, so they are never echoed.
    endpoint: httpx.URL | None = setting(
        None, destination, "the backend's base URL, or file:PATH", secret=True
    )
    api_key: str | None = setting(None, token, "sent as a bearer token", secret=True)
    api_key_file: Path | None = setting(None, existing_file, "a file with the key, read for each request")
    headers: tuple[tuple[str, str], ...] = setting(
        (), header, "an extra header, as NAME=VALUE", many=True, secret=True
    )
    ca_file: Path | None = setting(None, existing_file, "PEM certificates that vouch for the backend")
    client_cert: Path | None = setting(None, existing_file, "a PEM certificate to show the backend")
    client_key: Path | None = setting(None, existing_file, "its PEM key, if in another file")
    proxy: httpx.URL | None = setting(None, url, "a proxy, in place of HTTPS_PROXY and the like", secret=True)
    compression: str = setting("none", one_of("none", "gzip"), "none or gzip, for requests to the backend")
    timeout: float = setting("30s", at_least("1ms", duration), "how long the backend may stay silent")
    max_batch_records: int = setting(5000, count, "the most records in one request")
    max_batch_bytes: int = setting("4MiB", at_least("1KiB", size), "the most bytes in one request")
    max_in_flight: int = setting(8, count, "the most requests to the backend at once")
    max_backoff: float = setting("30s", at_least("1ms", duration), "the longest pause between tries")
    shutdown_timeout: float = setting("5s", duration, "how long delivery may go on at exit")


@dataclass(frozen=True)
class ProcessSettings:
    max_memory: int = setting("64MiB", at_least("64KiB", size), "the most that the exporter holds")
    open_after: float = setting("2s", duration, "how long a span runs before the processor announces it")
    # Unless it is given, an app waits as it does for an export.
    shutdown_timeout: float | None = setting(None, duration, "how long delivery may go on at exit")
