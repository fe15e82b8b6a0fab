"""What the details say of a retried step."""

from support.local_server import failed, step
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
