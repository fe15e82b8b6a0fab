"""The list of graphs, an empty server, a server that is away, and the token."""

import re

import pytest
import trustme

from collector.network.address import Address
from support import otlp
from support.local_server import closing, failed, opening, step, step_open, trace_id
from support.program import ANY_PORTS
from tests.browser.graphs import path

SPLIT_TRACE = trace_id(0x1234567890ABCDEF)
ALL = ["worker", "report", "Checkout"]


@pytest.fixture
def listed(page):
    return page.get_by_role("table").get_by_role("link")


@pytest.fixture
def stocked(page, served, listed, expect):
    one, two, three = map(trace_id, (1, 2, 3))
    served.send(
        opening(one, tags={"service.name": "shop", "otel.trace_id": SPLIT_TRACE}),
        step(trace=one, name="Checkout"),
        step(path(0), one, attempt=1),
        opening(two, tags={"service.name": "batch"}),
        failed(trace=two, name="report"),
        closing(two, records_lost=2),
        opening(three, tags={"service.name": "batch", "otel.trace_id": SPLIT_TRACE}),
        step_open(trace=three, name="worker"),
    )
    page.goto(served.server.url)
    expect(listed).to_have_text(ALL)


def test_each_filter_is_in_the_address_and_back_undoes_it(stocked, page, listed, expect):
    for narrow, query, found in [
        (lambda: page.get_by_role("searchbox").fill("check"), "q=check", ["Checkout"]),
        (lambda: page.get_by_label("Service").select_option("batch"), "service=batch", ["worker", "report"]),
        (lambda: page.get_by_label("Status").select_option("error"), "status=error", ["report"]),
        (page.get_by_label("Retries").check, "has_retries=true", ["Checkout"]),
        (page.get_by_label("Loss").check, "has_loss=true", ["report"]),
    ]:
        narrow()
        expect(listed).to_have_text(found)
        assert page.url.endswith(f"/?{query}")
        page.reload()
        expect(listed).to_have_text(found)
        page.go_back()
        expect(listed).to_have_text(ALL)


def test_an_id_finds_all_of_a_traces_graphs_or_one_graph(stocked, page, listed, expect):
    for text, found in [
        (SPLIT_TRACE.upper(), ["worker", "Checkout"]),
        (trace_id(2), ["report"]),
        (f"00-{SPLIT_TRACE}-00000000000000aa-01", ["worker", "Checkout"]),
        (trace_id(9), []),
        (SPLIT_TRACE[16:], ["worker", "Checkout"]),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(listed).to_have_text(found)


def test_the_keyboard_leads_to_a_graph_its_sibling_and_back_to_the_search(stocked, page, listed, expect):
    page.keyboard.press("/")
    page.keyboard.type("check")
    expect(listed).to_have_text(["Checkout"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("tree")).to_be_focused()
    page.keyboard.press("u")
    expect(listed).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("navigation", name="Other graphs").get_by_role("link", name="worker").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("worker")


def test_older_graphs_are_a_page_away(page, served, listed, expect):
    served.send(*[step(trace=trace_id(n), name=f"job {n}") for n in range(1, 53)])
    page.goto(served.server.url)
    page.get_by_role("link", name="Older").click()
    expect(listed).to_have_text(["job 2", "job 1"])
    page.go_back()
    expect(listed).to_have_count(50)


def test_an_edited_address_is_explained(page, served, expect):
    page.goto(f"{served.server.url}/?status=sideways")
    expect(page.get_by_role("main")).to_contain_text("bad `status`")


def test_an_empty_collector_says_where_to_send_and_what_waits(page, start, tmp_path, expect):
    collector = start("collect", *ANY_PORTS, "--data-dir", tmp_path, "--settle", "1h")
    page.goto(collector.server_url)
    main = page.get_by_role("main")
    expect(main).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}")
    expect(main).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT=http://{collector.grpc_address}")
    collector.post(otlp.request(otlp.span(1), otlp.span(2, 1)))
    expect(main).to_contain_text("2 spans received, 2 spans waiting")


def test_an_empty_collector_says_that_it_wants_tls_and_a_token(page, start, tmp_path, expect):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    guards = "--tls-cert", pem, "--tls-key", pem, "--receiver-token", "sesame"
    collector = start("collect", *ANY_PORTS, "--data-dir", tmp_path / "data", *guards)
    page.goto(collector.server_url)
    main = page.get_by_role("main")
    expect(main).to_contain_text(f"OTEL_EXPORTER_OTLP_ENDPOINT=https://{collector.grpc_address}")
    expect(main).to_contain_text("authorization=Bearer%20$RECEIVER_TOKEN")
    expect(main).not_to_contain_text("sesame")


def test_the_list_fills_itself_and_outlasts_the_server(page, serve, listed, expect):
    first = serve()
    page.goto(first.server.url)
    expect(page.get_by_role("main")).to_contain_text(f"OTEL_BRIDGE_ENDPOINT={first.server.url}")
    first.send(step(name="before"))
    expect(listed).to_have_text(["before"])
    first.stop()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(listed).to_have_text(["before"])
    second = serve(listen=Address("127.0.0.1", int(first.server.url.rpartition(":")[2])))
    second.send(step(trace=trace_id(1), name="after"))
    expect(listed).to_have_text(["after", "before"])
    expect(page.get_by_text("not answering")).to_have_count(0)


def test_the_token_is_asked_for_once_and_is_in_no_url(page, serve, listed, expect):
    served = serve(server_token="s3cret")
    served.http.headers["Authorization"] = "Bearer s3cret"
    served.send(step(name="private"))
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{served.server.url}/?q=priv")
    page.get_by_label("Token").fill("wr☃ng")
    page.keyboard.press("Enter")
    expect(page.get_by_text("did not accept")).to_be_visible()
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")
    expect(listed).to_have_text(["private"])
    page.reload()
    expect(listed).to_have_text(["private"])
    assert all(url.startswith(served.server.url) and "s3cret" not in url for url in [*urls, page.url])


def test_the_theme_follows_the_system_until_one_is_chosen(stocked, page, expect):
    body, white = page.locator("body"), re.compile("255, 255, 255")
    expect(body).to_have_css("background-color", white)
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(body).to_have_css("background-color", white)
