"""The Retries page."""

import re
from datetime import datetime, timedelta

import pytest

from collector.local import store
from collector.report.prices import price
from support import local_server as records
from support.graphs import graphs_of
from tests.browser.graphs import span, with_slots
from tests.browser.layout import cut_texts
from tests.released.stored import FORMAT_1
from tests.retry_traces import Trace, counted, independent_count, random_spans, records_of

HOUR_MS = 3_600_000


@pytest.fixture
def visit(page, served):
    def visit(*traces, query=""):
        if traces:
            served.send(*records_of([each for trace in traces for each in trace.spans()]))
        page.goto(f"{served.server.url}/?page=retries{query}")

    return visit


@pytest.fixture
def rows(page):
    return page.locator("tbody tr")


@pytest.fixture
def links(rows):
    return rows.get_by_role("link")


@pytest.fixture
def bars(page):
    return page.locator(".bars").get_by_role("link")


@pytest.fixture
def figure(page):
    return lambda label: page.locator(f"dt:text-is('{label}') + dd")


def two_hours_apart():
    first = Trace(1).retry("fine", [None]).retry("pay", ["Busy", None], pause=95)
    return first, Trace(2, 2 * HOUR_MS).retry("pay", ["Busy"] * 2, pause=295).retry("mail", ["Busy", None])


def test_the_page_shows_the_independent_count(page, served, rows, figure, expect):
    served.send(*(sent := records_of(random_spans(5))))
    totals, operations = independent_count(graphs_of(sent))
    counted(served.http)
    page.goto(served.server.url)
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Retries").click()
    labels = {"Retried": "retried", "Recovered": "recovered", "Gave up": "gave_up"}
    for label, key in (labels | {"Tokens wasted": "wasted_tokens"}).items():
        expect(figure(label)).to_have_text(f"{totals[key]:,}")
    ranked = sorted(operations.items(), key=lambda item: -item[1]["wasted_us"])
    columns = "steps", "attempts", *labels.values(), "wasted_tokens"
    cells = "td:not([data-heading=Cost], [data-heading='Money wasted'], [data-heading='Time wasted'])"
    assert [row.locator(cells).all_inner_texts() for row in rows.all()] == [
        [name, service, *(f"{counts[key]:,}" for key in columns)]
        for (service, name), counts in ranked
        if counts["retried"]
    ]


def test_a_row_leads_to_its_graphs_and_those_to_the_step(visit, page, rows, links, figure, selected, expect):
    visit(*two_hours_apart())
    expect(links).to_have_text(["pay", "mail"])
    expect(figure("Time wasted")).to_have_text("455 ms")
    rows.first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Retries / pay app")
    expect(figure("Time wasted")).to_have_text("400 ms")
    expect(rows).to_have_text([re.compile("^run.*300 ms"), re.compile("^run.*100 ms")])
    rows.last.click()
    expect(selected).to_contain_text("pay")
    assert records.trace_id(1) in page.url
    page.go_back()
    page.get_by_role("heading", level=1).get_by_role("link").click()
    expect(links).to_have_text(["pay", "mail"])


def test_a_bar_tells_its_figures_and_narrows_the_range(visit, page, bars, links, figure, expect):
    visit(*two_hours_apart())
    expect(bars).to_have_count(2)
    low, high = (sum(part.bounding_box()["height"] for part in b.locator("span").all()) for b in bars.all())
    assert high == pytest.approx(2 * low, abs=1)
    bars.last.hover()
    expect(page.get_by_text("1 recovered, 1 gave up, 355 ms wasted")).to_be_visible()
    page.get_by_role("link", name="Time wasted").click()
    expect(page.locator(".heights")).to_contain_text("355 ms")
    bars.first.click()
    expect(links).to_have_text(["pay"])
    expect(page.locator(".heights")).to_contain_text("100 ms")
    expect(page.get_by_label("From", exact=True)).to_be_visible()
    page.go_back()
    expect(figure("Retried")).to_have_text("3")


def test_the_keyboard_reaches_every_bar_and_row(visit, page, bars, links, expect):
    visit(*two_hours_apart())
    page.get_by_role("link", name="Time wasted").focus()
    for key, reached in (
        ("Tab", bars.first),
        ("ArrowRight", bars.last),
        ("j", links.first),
        ("ArrowDown", links.last),
        ("ArrowUp", links.first),
        ("j", links.last),
    ):
        page.keyboard.press(key)
        expect(reached).to_be_focused()
    page.keyboard.press("Enter")
    expect(links).to_have_text(["run"])
    expect(page.get_by_role("heading", level=1)).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("tree")).to_be_focused()
    page.reload()
    expect(page.get_by_role("main").get_by_role("link", name="Retries", exact=True)).to_be_visible()
    for name in "run", "mail":
        page.keyboard.press("u")
        expect(links.get_by_text(name)).to_be_focused()
    bars.last.press("Enter")
    expect(page.get_by_label("From", exact=True)).to_be_visible()
    expect(bars).to_have_count(1)
    expect(bars).to_be_focused()
    page.go_back()
    expect(bars).to_have_count(2)
    expect(bars.last).to_be_focused()


def test_the_range_is_chosen_and_kept_in_the_address(visit, page, served, figure, expect):
    visit(*two_hours_apart())
    page.get_by_label("Time range").select_option("1h")
    expect(page.get_by_role("heading", name="Nothing in this time range")).to_be_visible()
    assert page.url.endswith("?page=retries&since=1h")
    page.get_by_role("link", name="Look at any time").click()
    expect(figure("Retried")).to_have_text("3")
    offset = timedelta(minutes=page.evaluate("new Date('2025-06-15').getTimezoneOffset()"))
    later = datetime.fromisoformat(served.graph(records.trace_id(2))["started_at"]) - offset
    page.get_by_label("Time range").select_option("custom")
    page.get_by_label("From", exact=True).fill(f"{later:%Y-%m-%dT%H:%M:%S}")
    expect(figure("Retried")).to_have_text("2")
    page.reload()
    expect(figure("Retried")).to_have_text("2")
    visit(query="&since=yesterday")
    expect(page.get_by_text("bad `since`")).to_be_visible()


def test_a_finding_names_the_layers_and_leads_to_a_graph(visit, page, links, selected, expect):
    storm = Trace(1).nested(*((name, ["Timeout"] * 3) for name in ("order", "charge", "query")))
    visit(storm, Trace(2).retry("login", ["Denied"] * 4))
    findings = page.get_by_role("region", name="Findings").get_by_role("listitem")
    expect(findings.first).to_contain_text("order [app] x3 > charge [app] x3 > query [app] x3")
    links.get_by_text("order").click()
    expect(findings).to_have_text([re.compile("^Storm: .* 27 calls")])
    findings.get_by_role("link").click()
    expect(selected).to_contain_text("order")
    assert records.trace_id(1) in page.url


def test_a_finding_has_advice_if_there_are_enough_steps(visit, page, expect):
    long = [Trace(n).retry("sync", ["Busy"] * 4).retry("sync", ["Busy", None]) for n in range(1, 13)]
    visit(*long, Trace(20).retry("login", ["Denied"] * 4))
    futile, excess = (page.locator(f"[data-kind={kind}]") for kind in ("futile", "excess_attempts"))
    expect(futile).to_contain_text("Too few steps to advise on")
    expect(excess).to_contain_text(re.compile("^Too many attempts.*Stop after 2 attempts.*See 3 of 12"))


def model_call(model, tokens):
    return {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens}


def test_waste_is_priced_and_ranked_and_no_price_is_not_free(page, serve, rows, links, figure, expect):
    served = serve(prices=(price("model=dear,input=1000"),))
    trace = Trace(1).retry("slow", ["Busy", None], pause=900)
    trace.retry("wordy", ["Busy", None], pause=90, attributes=model_call("home-made", 9000))
    trace.retry("costly", ["Busy", None], attributes=model_call("dear", 2000))
    served.send(*records_of(trace.spans()))
    page.goto(f"{served.server.url}/?page=retries")
    expect(links).to_have_text(["slow", "wordy", "costly"])
    expect(figure("Cost")).to_have_text("≥ $4.00")
    expect(figure("Money wasted")).to_have_text("≥ $2.00")
    expect(page.locator(".notice")).to_contain_text(re.compile("No price is known for 18,000 .*home-made"))
    page.get_by_label("Rank by").select_option("tokens")
    expect(links).to_have_text(["wordy", "costly", "slow"])
    page.get_by_label("Rank by").select_option("cost")
    page.reload()
    expect(links).to_have_text(["costly", "slow", "wordy"])
    expect(rows.locator("[data-heading='Money wasted']")).to_have_text(["$2.00", "$0.00", "No price"])
    links.last.click()
    expect(figure("Cost")).to_have_text("No price")
    expect(rows.locator("[data-heading='Money wasted']")).to_have_text(["No price"])


def test_hidden_retries_and_pending_steps_are_shown(visit, page, served, links, figure, expect):
    served.send(*with_slots(records.step(name="put"), logs=span(hidden_retries=3)))
    visit()
    expect(figure("Hidden retries")).to_have_text("3")
    expect(links).to_have_text(["put"])
    expect(page.locator("td[data-heading='Time wasted']")).to_have_text("Unknown")
    expect(page.get_by_text("No retries")).to_have_count(0)
    for attempt in range(2):
        failure = records.failed(trace=records.trace_id(1), attempt=attempt, started_us=50 * attempt)
        served.send(*with_slots(failure, logs=span(will_retry=True)))
    page.reload()
    expect(figure("Pending")).to_have_text("1")
    expect(figure("Gave up")).to_have_text("0")
    expect(page.locator(".bars [data-part=pending]")).to_be_visible()


def test_each_reason_for_an_empty_page_is_told_apart(visit, page, served, expect):
    title = page.get_by_role("heading", level=2)
    served.send(records.step_open())
    visit()
    expect(title).to_have_text("No step has ended yet")
    served.send(*records_of(Trace(1).retry("fine", [None]).spans()))
    for query, reason in [
        ("", "No retries"),
        ("&since=2020-01-01", "No retries in this time range"),
        ("&service=app&operation=fine&until=2020-01-01", "Nothing in this time range"),
        ("&service=app&operation=other&until=2020-01-01", "No such operation"),
    ]:
        visit(query=query)
        expect(title).to_have_text(reason)


def test_with_the_server_down_an_operation_does_not_get_the_totals_of_all(visit, page, served, links, expect):
    visit(*two_hours_apart())
    expect(links).to_have_count(2)
    served.stop()
    links.last.click()
    expect(page.get_by_role("heading", name="Not loaded")).to_be_visible()
    expect(page.locator(".retry-figures")).to_have_count(0)


def test_a_cut_list_of_graphs_says_so(visit, page, links, expect):
    visit(*(Trace(n).retry("pay", ["Busy", None]) for n in range(1, 52)), query="&service=app&operation=pay")
    expect(links).to_have_count(50)
    expect(page.get_by_text("Only the first 50 graphs")).to_be_visible()


def test_a_graph_from_1970_is_named_beside_the_chart(visit, page, served, bars, figure, expect):
    served.send(records.opening(started_at="1970-01-01T00:00:00.000Z"))
    served.send(records.failed(), records.step(attempt=1, started_us=50))
    visit(*two_hours_apart())
    expect(bars).to_have_count(2)
    page.get_by_text("Too far from the rest").get_by_role("link", name="1970").click()
    expect(figure("Retried")).to_have_text("1")


def test_many_findings_of_one_kind_do_not_hide_another(visit, page, expect):
    visit(*(Trace(n).retry(f"job {n}", ["Denied"] * 4, pause=0 if n == 1 else 20) for n in range(1, 6)))
    findings = page.get_by_role("region", name="Findings").get_by_role("listitem")
    expect(findings.locator("strong")).to_have_text(["Futile retries:", "Futile retries:", "No backoff:"])
    page.get_by_text("3 more findings").click()
    expect(findings).to_have_count(6)


def test_an_empty_server_says_so_and_new_graphs_appear(visit, page, served, links, expect):
    visit()
    expect(page.get_by_role("heading", name="No graphs yet")).to_be_visible()
    served.send(records.failed(), records.step(attempt=1, started_us=50))
    expect(links).to_have_text(["work"])
    links.click()  # It has no service.
    expect(page.get_by_role("region", name="Graphs where").get_by_role("link")).to_have_text(["work"])


def test_the_page_says_when_figures_are_estimates_or_unfinished(
    visit, page, served, figure, expect, monkeypatch
):
    visit(*two_hours_apart())
    expect(figure("Retried")).to_have_text("3")
    expect(page.locator(".notice")).to_have_count(0)
    with monkeypatch.context() as patch:
        patch.setattr(store.counting, "count_some", lambda *_: False)
        tags = {"sampling.reason": "chance", "sampling.rate": "0.01"}
        served.send(records.opening(tags=tags), records.step())
        page.reload()
        expect(page.locator(".notice")).to_have_text("Still counting. The figures leave out 1 graph so far.")
    expect(page.locator(".notice")).to_contain_text("estimates")
    expect(page.get_by_text("in 102 graphs")).to_be_visible()


@pytest.mark.parametrize("width", [375, 1001])
def test_any_name_is_text_and_fits_the_page(visit, page, rows, links, expect, width):
    name = "<img src=x onerror=alert(1)>&since=1h#\u202e" + "w" * 150
    page.set_viewport_size({"width": width, "height": 800})
    trace = Trace(1).retry(name, ["<b>E</b>"] * 4, attributes={"gen_ai.usage.input_tokens": 1_234_567_890})
    visit(trace, query="&since=2025-01-01T00:00Z")
    for expected in (name.replace("\u202e", "⟨U+202E⟩"), "run"):
        expect(links).to_have_text([expected])
        expect(page.get_by_text('never recovered from "<b>E</b>"')).to_be_visible()
        assert rows.get_by_role("cell").first.bounding_box()["width"] >= 160
        expect(rows.get_by_role("cell", name="app", exact=True)).to_be_visible()
        assert cut_texts(page) == []
        assert page.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")
        to, notice = page.get_by_label("To", exact=True), page.locator(".notice")
        assert to.bounding_box()["y"] + to.bounding_box()["height"] < notice.bounding_box()["y"]
        assert page.locator(".list-page").evaluate("page => page.scrollWidth <= page.clientWidth")
        if expected != "run":
            rows.click()


def test_the_graphs_of_a_released_database_are_on_the_page(page, serve, tmp_path, rows, selected, expect):
    FORMAT_1.restore("records.db", tmp_path)
    served = serve(retention=1e10)
    page.goto(f"{served.server.url}/?page=retries")
    expect(rows.first).to_contain_text("GET shop.test")
    expect(rows).to_have_count(sum(row["retried"] > 0 for row in counted(served.http)["operations"]))
    rows.first.click()
    page.get_by_role("region", name="Graphs where").locator("tbody tr").first.click()
    expect(selected).to_have_accessible_name(re.compile("^GET, .*2 attempts"))
