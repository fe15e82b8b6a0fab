"""A graph's page at 375 pixels."""

import pytest

from support.local_server import TRACE, closing, failed, opening, step, step_open
from tests.browser.graphs import path, span, timed, with_slots

ROUTE = "POST /api/v2/organizations/{organization}/projects/{project}/deployments/"
# Whether the last characters of an element's text are what is drawn at their place.
END_IS_SHOWN = """(element) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const [text, range] = [walker.lastChild(), new Range()];
  range.setStart(text, text.length - 1);
  range.setEnd(text, text.length);
  const { right, top, bottom } = range.getBoundingClientRect();
  return document.elementFromPoint(right - 1, (top + bottom) / 2) === text.parentElement;
}"""
BROKEN_NUMBERS = """(root) => {
  const [walker, range, broken] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), new Range(), []];
  while (walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(/\\$?\\d[\\d,.]*( (in|out|ms|s)\\b)?/g)) {
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) broken.push(match[0]);
    }
  }
  return broken;
}"""


def bad_run():
    usage = {"input_tokens": 1_234_567, "output_tokens": 987_654}
    records = [
        opening(tags={"service.name": "gateway", "otel.trace_id": TRACE}),
        *with_slots(step(name=ROUTE + "promote", **timed(0, 900)), logs=span(service="gateway")),
        step_open(path(2), name="notify", started_us=800_000),
        closing(records_lost=3),
    ]
    for number, (action, model) in enumerate([("rollback", "gpt-4o"), ("restart", "our-own-model")]):
        call = failed(path(number), name=ROUTE + action, **timed(300 * number, 250))
        records += with_slots(call, logs=span(service=f"deployer-{action}", model=model, usage=usage))
    return records


@pytest.fixture(autouse=True)
def on_a_phone(view, page, expect):
    page.set_viewport_size({"width": 375, "height": 667})
    view(*bad_run())
    expect(page.locator(".graph-header")).to_contain_text("no price for")


def test_the_header_is_whole_and_no_number_breaks(page):
    header, main = page.locator(".graph-header"), page.get_by_role("main")
    assert header.locator(".notice").count() == 3
    assert header.evaluate("header => header.scrollHeight <= header.clientHeight")
    assert header.locator("h1").evaluate(END_IS_SHOWN)
    page.get_by_role("treeitem", name="rollback").click()
    for width in range(320, 400, 8):
        page.set_viewport_size({"width": width, "height": 667})
        assert main.evaluate(BROKEN_NUMBERS) == []
        assert main.evaluate("main => main.scrollWidth <= innerWidth")


def test_rows_show_their_service_and_where_their_names_differ(page, details, expect):
    for action in ("rollback", "restart"):
        row = page.get_by_role("treeitem", name=action)
        row.scroll_into_view_if_needed()
        assert row.locator(".name").evaluate(END_IS_SHOWN)
        assert row.locator(".service").evaluate(END_IS_SHOWN)
    row.click()
    expect(details.locator("dd", has_text="deployer-restart")).to_be_in_viewport()
