"""What a released collector has stored must mean the same to every later one."""

from hashlib import blake2b

from otel_bridge.conventions.dialects import DIALECTS
from otel_bridge.conventions.inputs import Inputs
from otel_bridge.spans import CLIENT


def test_the_input_digests_in_the_ledger_are_those_of_format_version_1():
    attributes = {"url.full": "http://shop.test/a", "item.0": 1, "item.1": 2}
    hashed = {"url.full": b'"http://shop.test/a"', "item": b'{"item.0":1,"item.1":2}', "": b"3"}
    assert Inputs(attributes, DIALECTS).digests(attributes, CLIENT, 0) == {
        name: blake2b(text, digest_size=8).digest() for name, text in hashed.items()
    }
