"""What the details say of a retried step."""

import re
from uuid import uuid4

import pytest

from support.local_server import failed, opening, step, trace_id
from tests.browser.graphs import path, span, timed, with_slots


def three_tries():
    asked = {"id": 2**64, "prompt": "x" * 200 + " in Oslo", "gone": 1}
    changed = {"id": 2**64 + 1, "prompt": "x" * 200 + " in Bergen", "more": [True]}
    counted = span(retry_evidence="retry.attempt")
    return [
        *with_slots(failed(**timed(0, 10)), input=asked, error={"message": "no reply in 10 ms"}),
        *with_slots(failed(attempt=1, **timed(210, 10)), input=asked, logs=counted),
        *with_slots(step(attempt=2, **timed(215, 10)), input=changed, logs=counted),
    ]


def test_a_retried_step_gives_its_failures_pauses_evidence_and_changes(view, details, expect):
    view(*three_tries())
    expect(details).to_contain_text("Grouped by a counter: retry.attempt")
    expect(details.locator(".cause")).to_have_text(["Timeout no reply in 10 ms", "Timeout"])
    expect(details.locator(".between")).to_contain_text(
        ["Waited 200 ms. Same input.", "Began before attempt 1 had ended. The input differs."]
    )
    changes = [
        f"id {2**64} → {2**64 + 1}",
        f'prompt …{"x" * 16} in Oslo" → …{"x" * 16} in Bergen"',
        "gone removed 1",
        "more added [true]",
    ]
    expect(details.get_by_role("listitem")).to_have_text(changes)
    details.get_by_role("link", name="attempt 2").click()
    expect(details.get_by_role("region", name="input")).to_be_visible()
    expect(details.get_by_role("listitem")).to_have_text(changes)


def test_the_list_of_attempts_is_readable_in_a_narrow_pane(view, page, details):
    view(*three_tries())
    for width in (861, 900, 960):
        page.set_viewport_size({"width": width, "height": 700})
        assert details.get_by_role("link", name="attempt 0").bounding_box()["height"] < 80
        assert details.evaluate("pane => pane.scrollWidth <= pane.clientWidth")


def test_hidden_retries_are_shown_unless_children_show_them(view, page, selected, details, expect):
    view(
        step(),
        *with_slots(step(path(0), name="GetItem"), logs=span(hidden_retries=2)),
        *with_slots(step(path(1), name="chat"), logs=span(hidden_retries=1)),
        *(failed(path(1, 0)), step(path(1, 0), attempt=1)),
    )
    expect(page.locator(".badge", has_text="hidden")).to_have_text(["2 hidden retries"] * 2)
    page.keyboard.press("r")
    expect(selected).to_contain_text("GetItem")
    expect(details).to_contain_text("2 retries inside this span")


@pytest.mark.parametrize(
    ("inputs", "verdict"),
    [
        ([{"messages": [{"id": f"lc_{uuid4()}", "text": "Hi"}]} for _ in range(2)], "Same input, apart from"),
        ([{"jsonrpc.request.id": n, "url": f"/a?ts=179821668{n}"} for n in (3, 4)], "Same input, apart from"),
        ([{"id": str(uuid4())} for _ in range(2)], "The input differs"),
        ([{"request_id": n, "city": city} for n, city in enumerate(["Oslo", "Bergen"])], "The input differs"),
    ],
)
def test_a_generated_id_is_not_a_change_of_input(inputs, verdict, view, details, expect):
    again = with_slots(step(attempt=1), input=inputs[1], logs=span(retry_evidence="observation"))
    view(*with_slots(failed(), input=inputs[0]), *again)
    expect(details.locator(".between")).to_contain_text(verdict)
    expect(details.get_by_role("listitem")).to_have_count(len(inputs[0]))


def test_a_failover_names_each_service(view, page, details, expect):
    first = with_slots(failed(**timed(0, 1)), logs=span(service="east"))
    view(*first, *with_slots(step(attempt=1, **timed(2, 1)), logs=span(service="west")))
    expect(page.locator(".badge.service")).to_have_text(["east → west", "east", "west"])
    expect(details).to_contain_text("Serviceeast → west")
    expect(details.get_by_role("link")).to_contain_text(["east", "west"])


def test_a_reask_and_the_retries_inside_an_attempt_are_put_in_words(view, page, details, expect):
    view(step(), *with_slots(step(attempt=1), logs=span(retry_evidence="reask", hidden_retries=2)))
    expect(details).to_contain_text("A re-ask: the app rejected the model's answer")
    expect(details.get_by_role("link")).to_contain_text(["rejected the answer", "2 retries inside this span"])
    expect(page.get_by_role("treeitem", name="attempt 0")).to_contain_text("answer rejected")


def test_work_links_to_its_attempts_in_other_graphs(view, served, page, selected, details, expect):
    work, later = "c" * 32, trace_id(2)
    view(opening(), *with_slots(failed(name="resize"), logs=span(work_id=work, will_retry=True)))
    expect(selected).to_contain_text("will retry")
    expect(details).to_contain_text(re.compile("said that it will be retried.*No other graph"))
    served.send(
        opening(later, started_at="2025-01-02T03:05:00.000Z"),
        step(trace=later, name="drain queue"),
        *with_slots(step(path(0), later, name="resize again"), logs=span(work_id=work)),
    )
    page.reload()
    links = details.get_by_role("region", name="Attempts in other graphs").get_by_role("link")
    expect(links).to_contain_text(["resizeErrorthis graph", "drain queueOK"])
    links.last.click()
    expect(selected).to_contain_text("resize again")
    expect(links.last).to_contain_text("this graph")
