"""A secret goes however it is laid out, wrapped and cut, and nothing else changes. All are made up."""

import json
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_bridge.redaction.redactor import Redactor
from otel_bridge.settings import GraphSettings
from support.secrets import ENCODINGS, LAYOUTS, SECRET, wrapped

REDACTOR = Redactor(GraphSettings())
STACKS = st.lists(st.sampled_from(list(ENCODINGS)), max_size=3)
# Only what follows these tells them from a host's name, and from any two words with a colon between.
KNOWN_BY_WHAT_FOLLOWS = {"https://§@git.example.com/a.git": "@", "ann:§@tcp(db:3306)/app": "@tcp("}
SECRETS = st.text(string.ascii_letters + string.digits, max_size=20).map(lambda end: SECRET + end)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=40)
@given(STACKS, SECRETS, st.data())
def test_only_the_secret_goes(layout, stack, secret, data):
    before, after = (wrapped(part, stack) for part in layout.split("§"))
    least = len(wrapped(KNOWN_BY_WHAT_FOLLOWS.get(layout, ""), stack))
    after = after[: data.draw(st.just(len(after)) | st.integers(least, len(after)))]
    assert REDACTOR.text(before + secret + after) == f"{before}[REDACTED]{after}"


@pytest.mark.parametrize("password", ["made/up1", "made#up1", "made?up1", "made@up1", "made:up1"])
def test_a_password_in_a_url_may_hold_any_mark(password):
    assert REDACTOR.text(f"postgres://ann:{password}@db/shop") == "postgres://ann:[REDACTED]@db/shop"


@pytest.mark.parametrize(
    "text",
    [
        '{"js-tokens": "^4.0.0", "cookie": "0.7.1", "keygrip": "~1.1.0", "secret": ">=2.1"}',
        "def login(user: str, password: str, token: Optional[str] = None, api_key: SecretStr) -> None:",
        "interface Login { password: string; apiKey?: string }",
        'wait for the "Password:" prompt, or call Net::Credentials->get_proxy_credentials();',
        '{"ApiKey": {"type": "apiKey", "name": "X-Auth", "in": "header"}}',
        "self.password = password\nconst token = await getToken(user)",
    ],
)
def test_manifests_and_source_code_are_kept(text):
    assert REDACTOR.text(text) == text


def test_half_a_megabyte_of_cache_keys_is_kept():
    text = ",".join(f"app:token:{number:07}" for number in range(28_000))
    assert REDACTOR.attribute("cache.keys", text) == text


def test_thousands_of_secrets_in_one_text_go_one_by_one():
    def users(password):
        return json.dumps([{"id": number, "password": password} for number in range(5000)])

    assert REDACTOR.text(users(SECRET)) == users("[REDACTED]")


def test_a_text_that_would_take_too_long_to_search_is_replaced_whole():
    assert REDACTOR.text("curl " * 200_000 + f"-u ann:{SECRET}") == "[REDACTED]"
