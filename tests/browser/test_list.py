"""The list of graphs, an empty server, a server that is away, and the token."""

import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
import trustme

from collector.network.address import Address
from support import otlp
from support.local_server import closing, failed, opening, step, step_open, trace_id, value
from support.program import ANY_PORTS, REPOSITORY
from tests.browser.graphs import path, span, timed, with_slots
from tests.browser.layout import cut_texts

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
        (f"0x{trace_id(2)}", ["report"]),
        (f"traceparent: 00-{SPLIT_TRACE}-00000000000000aa-01", ["worker", "Checkout"]),
        (f"request={trace_id(3)} trace_id={trace_id(2)} span_id=00000000000000aa", ["report"]),
        (f'{{"traceId": "{SPLIT_TRACE[16:]}"}}', ["worker", "Checkout"]),
        (f"https://jaeger.test/trace/{trace_id(2)}?uiFind=1", ["report"]),
        (f"Root=1-{SPLIT_TRACE[:8]}-{SPLIT_TRACE[8:]};Sampled=1", ["worker", "Checkout"]),
        ("00000000-0000-0000-0000-000000000002", ["report"]),
        (f"order {'c' * 32} failed in {SPLIT_TRACE}", ["worker", "Checkout"]),
        (f"https://grafana.test/explore?left=%7B%22query%22%3A%22{trace_id(2)}%22%7D", ["report"]),
        (f"b3: {SPLIT_TRACE[16:]}-00000000000000aa-1", ["worker", "Checkout"]),
        (f"/login?next=%252Ftrace%252F{trace_id(2)}", ["report"]),
        (f"x-datadog-trace-id: {int(SPLIT_TRACE, 16)}", ["worker", "Checkout"]),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(listed).to_have_text(found)


def test_a_long_paste_is_found_and_outlasts_a_reload(stocked, page, listed, expect):
    others = " ".join(f"span={n:016x}" for n in range(1000, 2000))
    for text, found in [(f"{others} trace {trace_id(2)}", ["report"]), ("☃" * 9000, [])]:
        page.get_by_role("searchbox").fill(text)
        expect(listed).to_have_text(found)
        page.reload()
        expect(page.get_by_text("report" if found else "No graph matches")).to_be_visible()


def test_an_id_overrules_the_filters(stocked, page, served, listed, expect):
    for text, found in [(trace_id(2), ["report"]), (SPLIT_TRACE, ["worker", "Checkout"])]:
        page.goto(f"{served.server.url}/?status=ok&since=15m&q={text}")
        expect(listed).to_have_text(found)
        expect(page.get_by_text("the other filters do not apply")).to_be_visible()


def test_a_service_below_the_root_and_a_failed_step_are_filters(stocked, page, served, listed, expect):
    served.send(*with_slots(failed(path(1), trace_id(1)), logs=span(service="billing")))
    expect(page.get_by_role("row", name="Checkout")).to_contain_text("Step failed")
    page.get_by_label("Service").select_option("billing")
    expect(listed).to_have_text(["Checkout"])
    page.go_back()
    page.get_by_label("Failed steps").check()
    expect(listed).to_have_text(["report", "Checkout"])


def test_a_sessions_runs_are_listed_together(page, served, listed, expect):
    for n, session in enumerate(["chat 1", "chat 2", "chat 1"], 1):
        served.send(
            opening(trace_id(n), tags={"session.id": session}), step(trace=trace_id(n), name=f"run {n}")
        )
    page.goto(f"{served.server.url}/?graph={trace_id(1)}")
    page.get_by_role("link", name="chat 1").click()
    expect(listed).to_have_text(["run 3", "run 1"])
    page.get_by_label("Session chat 1").click()
    expect(listed).to_have_count(3)
    expect(listed.first).to_be_focused()
    served.send(*with_slots(step(trace=trace_id(4), name="queued"), input={"session.id": "chat 2"}))
    served.send(step(trace=trace_id(5), name="export chat 2"))
    page.get_by_role("searchbox").fill("chat 2")
    expect(listed).to_have_text(["export chat 2", "queued", "run 2"])


def test_the_list_says_that_it_has_only_the_attempts_of_one_work(stocked, page, served, listed, expect):
    served.send(*with_slots(step(path(0), trace_id(2)), logs=span(work_id="abc")))
    page.goto(f"{served.server.url}/?work_id=abc")
    expect(listed).to_have_text(["report"])
    expect(page.get_by_role("list", name="Totals")).to_contain_text("1 graph")
    page.get_by_label("Attempts of the work abc").click()
    expect(listed).to_have_text(ALL)


def test_runs_with_an_open_step_do_not_look_healthy_or_short(page, served, listed, expect):
    began = datetime.fromtimestamp(time.time() - 1205, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    stuck, left, quick = map(trace_id, (1, 2, 3))
    served.send(opening(stuck, started_at=began), step_open(trace=stuck, name="stuck"))
    served.send(step(trace=left, name="left"), step_open(path(0), left, started_us=3_000_000), closing(left))
    served.send(step(trace=quick, name="quick", **timed(0, 10)))
    page.goto(f"{served.server.url}/?sort=duration")
    rows = [r"^Running.*stuck.*≥.2\dm", r"^Unfinished.*left.*≥.3 s$", "^OK.*quick[^≥]*10 ms$"]
    expect(page.locator("tbody tr")).to_have_text([re.compile(row) for row in rows])


@pytest.mark.parametrize("query", ["", "q=nothing", "page=retries"])
def test_early_removals_are_shown(page, serve, expect, query):
    served = serve(retention_size=1 << 20)
    for number in range(3):
        served.send(value(b"x" * 900_000, trace=trace_id(number)))
    page.goto(f"{served.server.url}/?{query}")
    expect(page.get_by_text("2 graphs had to be removed early")).to_be_visible()


@pytest.mark.parametrize("query", ["", "page=retries"])
def test_a_half_typed_time_and_a_reversed_range_are_pointed_out(page, served, expect, query):
    served.send(step())
    page.goto(f"{served.server.url}/?{query}")
    page.get_by_label("Time range").select_option("custom")
    page.get_by_label("From").press_sequentially("0102")
    page.get_by_label("To", exact=True).fill("2025-01-02T08:00")
    expect(page).to_have_url(re.compile("until="))
    expect(page.get_by_text("“From” is ignored until")).to_be_visible()
    page.get_by_label("From").fill("2025-01-02T09:00")
    expect(page.get_by_role("heading", name="This time range is reversed")).to_be_visible()
    expect(page.get_by_text("is ignored")).to_have_count(0)


def test_the_list_is_sorted_limited_in_time_and_counted(page, served, listed, expect):
    recent = datetime.fromtimestamp(time.time() - 60, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    one, two = map(trace_id, (1, 2))
    served.send(opening(one, tags={"sampling.reason": "slow"}), step(trace=one, name="slow", **timed(0, 90)))
    served.send(opening(two, started_at=recent), failed(trace=two, name="quick"))
    page.goto(served.server.url)
    totals = page.get_by_role("list", name="Totals")
    expect(totals).to_contain_text(re.compile(r"2 graphs.*1 with errors.*Times in UTC\+5:30.*count a sample"))
    page.get_by_role("button", name="Duration").click()
    expect(listed).to_have_text(["slow", "quick"])
    expect(page.get_by_label("Order")).to_have_value("duration")
    page.get_by_label("Time range").select_option("15m")
    expect(listed).to_have_text(["quick"])
    expect(totals).not_to_contain_text("sample")
    page.get_by_label("Time range").select_option("custom")
    page.get_by_label("From").fill("2025-01-02T08:34")
    page.get_by_label("To", exact=True).fill("2025-01-02T08:35")
    expect(listed).to_have_text(["slow"])
    page.reload()
    expect(page.get_by_label("From")).to_have_value("2025-01-02T08:34")
    expect(page.get_by_role("row", name="slow")).to_contain_text("08:34:05")


def jobs(numbers):
    return [step(trace=trace_id(n), name=f"job {n}") for n in numbers]


@pytest.mark.parametrize("engage", ["hover", "focus"])
def test_rows_that_are_being_read_stay_in_place_and_up_to_date(engage, page, served, listed, expect):
    served.send(step_open(trace=trace_id(1), name="job 1"))
    page.goto(served.server.url)
    row = page.get_by_role("row", name="job 1")
    expect(page.get_by_role("list", name="Totals")).to_contain_text("1 graph")
    getattr(listed, engage)()
    place = row.bounding_box()
    served.send(*jobs(range(1, 61)))
    expect(row).to_contain_text("OK")
    assert row.bounding_box() == place
    assert listed.evaluate(f"link => link.matches(':{engage}')")
    page.get_by_role("button", name="Show 50 new graphs or more").click()
    expect(listed.first).to_have_text("job 60")


def test_no_row_comes_again_on_the_next_page(page, served, listed, expect):
    served.send(*jobs(range(1, 53)))
    page.goto(served.server.url)
    page.get_by_role("link", name="Older").hover()
    # New graphs push rows off the page, and so does learning that one started long ago.
    served.send(*jobs(range(53, 60)), opening(trace_id(30)))
    expect(page.get_by_role("button", name="Show 7 new graphs")).to_be_attached()
    page.get_by_role("link", name="Older").click()
    expect(listed).to_have_text(["job 2", "job 1"])


def test_a_name_keeps_its_room_at_every_width(page, served, listed, expect):
    name, service = "process the nightly export of all orders", "warehouse-exports-europe-west"
    served.send(opening(tags={"service.name": service}))
    served.send(failed(name=name, attempt=1), closing(records_lost=1234, truncated=True))
    page.goto(served.server.url)
    for width in (360, 860, 861, 900, 960, 1101, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert listed.bounding_box()["width"] > 120, width
        expect(page.get_by_role("cell", name=service)).to_be_visible()
        assert cut_texts(page) == [], width
        assert page.locator(".list-page").evaluate("list => list.scrollWidth <= innerWidth"), width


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
    page.get_by_role("link", name="Older").press("Enter")
    expect(listed).to_have_text(["job 2", "job 1"])
    expect(listed.first).to_be_focused()
    page.go_back()
    expect(listed).to_have_count(50)
    expect(page.get_by_role("link", name="Older")).to_be_focused()


def test_the_focus_outlasts_a_sort_and_comes_back_from_a_graph(stocked, page, listed, expect):
    page.get_by_role("button", name="Duration").press("Enter")
    expect(page.locator("th[aria-sort]")).to_have_text("Duration")
    expect(page.get_by_role("button", name="Duration")).to_be_focused()
    listed.last.press("Enter")
    expect(page.get_by_role("tree")).to_be_focused()
    page.go_back()
    expect(listed.last).to_be_focused()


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


def test_the_welcome_pages_import_command_works_with_a_token(page, serve, listed, tmp_path, expect):
    served = serve(server_token="s3cret")
    page.goto(served.server.url)
    page.get_by_label("Token").fill("s3cret")
    page.keyboard.press("Enter")
    command = page.locator("pre", has_text="otel-bridge import").inner_text()
    expect(page.get_by_role("main")).not_to_contain_text("s3cret")
    (tmp_path / "traces.json").write_bytes(otlp.request(otlp.span(1, name="imported")))
    script = command.replace("otel-bridge import", f"'{sys.executable}' -m collector import")
    variables = {"SERVER_TOKEN": "s3cret", "PYTHONPATH": str(REPOSITORY), "XDG_STATE_HOME": str(tmp_path)}
    subprocess.run(["sh", "-c", script], cwd=tmp_path, env=os.environ | variables, check=True, timeout=60)
    expect(listed).to_have_text(["imported"])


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
    for wrong, answer in [("wr☃ng", "cannot be"), ("wrong", "did not accept"), ("s3\0cret\x1b", "cannot be")]:
        page.get_by_label("Token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_text(answer)).to_be_visible()
    page.evaluate("sessionStorage.setItem('otel-bridge.token', 'stored\\0earlier')")
    page.reload()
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
