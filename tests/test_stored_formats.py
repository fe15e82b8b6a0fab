"""What a released collector has stored must mean the same to every later one."""

from hashlib import blake2b

from otel_bridge.retries.digests import AttributeDigests


def test_the_input_digests_in_the_ledger_are_those_of_format_version_1():
    attributes = {"url.full": "http://shop.test/a", "item.0": 1, "item.1": 2}
    hashed = {"url.full": b'"http://shop.test/a"', "item": b'{"item.0":1,"item.1":2}'}
    assert AttributeDigests(attributes).read(attributes, 0) == {
        name: blake2b(text, digest_size=8).digest() for name, text in hashed.items()
    }
