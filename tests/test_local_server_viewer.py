"""The viewer's files as the server sends them. What they do is tested in `tests/browser`."""

import re

from support.local_server import serve_fixture  # noqa: F401
from support.program import REPOSITORY

TYPES = {"": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def test_the_page_and_all_that_it_loads_are_served_without_a_token(serve):
    http = serve(server_token="secret").http
    pending, seen = {""}, set()
    while pending:
        seen.add(name := pending.pop())
        reply = http.get(f"/{name}").raise_for_status()
        assert reply.headers["Content-Type"] == TYPES[name.rpartition(".")[2]] + "; charset=utf-8"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Referrer-Policy"] == "no-referrer"
        policy = dict(each.split(" ", 1) for each in reply.headers["Content-Security-Policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) <= {"'none'", "'self'", "'script'"}
        pending |= set(re.findall(r'(?:href="|src="|from "\./)([\w-]+\.\w+)"', reply.text)) - seen
    on_disk = {file.name for file in (REPOSITORY / "collector/local/static").glob("[!.]*")}
    assert seen - {""} == on_disk - {"index.html"}
    assert [http.get(route).status_code for route in ("/viewer.py", "/v1/traces")] == [404, 401]
