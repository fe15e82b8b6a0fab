"""A graph's waterfall."""

import re

from support.local_server import TRACE, closing, failed, opening, step, step_open
from tests.browser.graphs import (
    chain,
    checkout,
    many_attempts,
    path,
    span,
    ten_thousand_steps,
    timed,
    with_slots,
)

CHARGE = ["charge", "attempt 0", "POST 0", "attempt 1", "POST 1", "attempt 2", "POST 2"]
CHECKOUT = ["checkout", "load cart", *CHARGE, "send receipt"]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_attempts_are_under_their_step_and_children_under_their_attempt(view, page, names, expect):
    view(*checkout())
    expect(names).to_have_text(CHECKOUT)
    levels = [row.get_attribute("aria-level") for row in page.get_by_role("treeitem").all()]
    assert "".join(levels) == "1223434342"


def test_a_child_goes_to_the_attempt_that_was_running(view, names, expect):
    slow, quick = step(name="call", **timed(0, 100)), failed(name="call", attempt=1, **timed(10, 5))
    view(slow, quick, step(path(0), name="late", **timed(50, 1)))
    expect(names).to_have_text(["call", "attempt 0", "late", "attempt 1"])


def test_the_selection_is_in_the_address(view, page, selected, details, expect):
    view(*checkout())
    page.get_by_role("treeitem", name="attempt 1").click()
    page.get_by_role("treeitem", name="load cart").click()
    page.go_back()
    expect(selected).to_contain_text("attempt 1")
    page.reload()
    expect(details).to_contain_text("try 1")
    page.go_back()
    expect(selected).to_contain_text("checkout")


def test_the_keyboard_moves_folds_and_jumps(view, page, names, selected, details, expect):
    view(*checkout())
    press(page, "ArrowDown", "j", "ArrowLeft")
    expect(names).to_have_text(["checkout", "load cart", "charge", "send receipt"])
    expect(selected).to_contain_text("2 errors inside")
    press(page, "e", "e")
    expect(selected).to_contain_text("attempt 1")
    expect(page.get_by_role("tree")).to_have_attribute("aria-activedescendant", selected.get_attribute("id"))
    press(page, "Enter")
    expect(details).to_be_focused()
    press(page, "Escape", "-")
    expect(selected).to_contain_text("charge")
    press(page, "+", "End")
    expect(names).to_have_text(CHECKOUT)
    expect(details.get_by_role("heading", level=2)).to_have_text("send receipt")
    press(page, "r", "z")
    expect(page.locator(".ticks span").first).to_have_text("10 ms")
    press(page, "?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()


def test_find_opens_folded_rows_and_goes_round(view, page, selected, expect):
    view(*checkout())
    press(page, "-", "/")
    page.keyboard.type("post")
    press(page, "Enter", "Enter", "Enter", "Shift+Enter")
    expect(selected).to_contain_text("POST 2")
    expect(page).to_have_url(re.compile("find=post"))
    page.reload()
    expect(page.get_by_text("3 of 3")).to_be_visible()
    page.get_by_role("searchbox").fill(".*(")
    expect(page.get_by_text("No match")).to_be_visible()


def test_steps_show_their_service_and_are_found_by_it_and_by_their_message(
    view, page, selected, details, expect
):
    view(
        *with_slots(step(name="checkout"), logs=span(service="shop")),
        *with_slots(step(path(0), name="charge"), logs=span(service="billing")),
        *with_slots(
            failed(path(0, 0), name="POST"), logs=span(service="billing"), error={"message": "card declined"}
        ),
    )
    expect(page.locator(".badge.service")).to_have_text(["shop", "billing"])
    page.get_by_role("searchbox").fill("billing")
    expect(page.get_by_text("1 of 2")).to_be_visible()
    page.get_by_role("searchbox").fill("declined")
    expect(selected.locator("mark")).to_have_text("declined")
    expect(details).to_contain_text("Servicebilling")


def test_expanding_brings_the_selection_back_into_view(view, page, selected, expect):
    batches = [step(path(n), name=f"batch {n}") for n in range(5)]
    items = [step(path(n, m), name=f"item {n}.{m}") for n in range(5) for m in range(20)]
    view(step(), *batches, *items)
    press(page, "End", "-")
    expect(selected).to_contain_text("batch 4")
    page.get_by_role("button", name="Expand").click()
    expect(selected).to_contain_text("item 4.19")
    expect(selected).to_be_in_viewport()
    press(page, "-", "k", "+")
    expect(selected).to_contain_text("batch 3")
    expect(selected).to_be_in_viewport()


def test_a_link_to_an_absent_step_or_attempt_says_so_until_it_arrives(page, served, selected, expect):
    served.send(step())
    page.goto(f"{served.server.url}/?graph={TRACE}&step=AAAAAAA&attempt=1")
    expect(page.get_by_text("The linked step is not in this graph")).to_be_visible()
    served.send(failed(path(0), name="call"))
    expect(page.get_by_text("The linked attempt is not in this graph")).to_be_visible()
    served.send(step(path(0), name="call", attempt=1))
    expect(selected).to_contain_text("attempt 1")
    expect(page.get_by_text("is not in this graph")).to_have_count(0)


def test_a_direction_override_is_shown_and_reverses_nothing(view, page, names, expect):
    view(step(name="report\u202efdp.exe"))
    expect(names).to_have_text(["report⟨U+202E⟩fdp.exe"])
    assert "\u202e" not in page.title() + page.get_by_role("main").inner_text()
    press(page, "u")
    expect(page.get_by_role("table").get_by_role("link")).to_have_text("report⟨U+202E⟩fdp.exe")


def test_running_steps_update_and_keep_the_selection(view, served, page, names, selected, details, expect):
    view(opening(), step_open(name="job"), step_open(path(0), name="fetch"))
    page.get_by_role("treeitem", name="fetch, Running").click()
    expect(details).to_contain_text("still running")
    served.send(*with_slots(failed(path(0), name="fetch"), error={"message": "too slow"}))
    expect(details).to_contain_text("too slow")
    served.send(step_open(path(0), name="fetch", attempt=1, started_us=20))
    expect(names).to_have_text(["job", "fetch", "attempt 0", "attempt 1"])
    expect(selected).to_contain_text("attempt 0")


def test_what_is_not_running_is_not_shown_as_running(view, served, page, expect):
    def row(name):
        return page.get_by_role("treeitem", name=name, exact=True)

    orphan = step(path(2, 0), parent_name="absent")
    view(
        opening(), step(), step_open(path(0), name="(missing span)"), step_open(path(1), name="slow"), orphan
    )
    for name in ("(missing span), Missing", "slow, Running", "absent, Not arrived"):
        expect(row(name)).to_be_visible()
    served.send(closing(records_lost=3, truncated=True))
    expect(row("slow, Unfinished")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text(re.compile("never ended.*Truncated. At least 2 other"))


def test_a_graph_may_be_absent_then_arrive_then_go(page, served, names, expect):
    page.goto(f"{served.server.url}/?graph={TRACE}")
    expect(page.get_by_text("This graph is not here")).to_be_visible()
    served.send(opening())
    expect(page.get_by_text("No step of this graph has arrived")).to_be_visible()
    press(page, "j", "e", "z", "z", "-", "Enter")
    served.send(step(name="first"), step(path(0), name="child"))
    expect(names).to_have_text(["first", "child"])
    served.now += 30 * 86400
    expect(page.get_by_text("gone from the server")).to_be_visible()
    served.send(step(name="second"))
    expect(names).to_have_text(["second"])


def test_markup_is_shown_as_text(view, page, names, details, expect):
    markup = "<script>alert(1)</script><img src=x onerror=alert(1)>"
    root = step(name=markup, status="error", error_class=markup)
    slots = {"input": {markup: markup}, "output": [{"role": markup, "content": markup}]}
    view(opening(tags={"service.name": markup, markup: markup}), *with_slots(root, **slots))
    expect(names).to_have_text([markup])
    expect(details.locator(".prose")).to_have_text(markup)
    expect(page.locator("main script, main img")).to_have_count(0)
    press(page, "u")
    expect(page.get_by_role("table").get_by_role("link")).to_have_text(markup)
    expect(page.locator("main script, main img")).to_have_count(0)


def test_of_ten_thousand_steps_only_those_in_view_are_drawn(view, page, names, selected, expect):
    view(*ten_thousand_steps())
    press(page, "e")
    expect(selected).to_contain_text("item 9899")
    expect(selected).to_be_in_viewport()
    page.get_by_role("tree").evaluate("tree => tree.scrollTo(0, tree.scrollHeight / 2)")
    expect(page.get_by_role("treeitem", name="item 4955,")).to_be_in_viewport()
    assert names.count() < 60


def test_thousands_of_attempts_start_folded(view, page, names, selected, expect):
    view(*many_attempts(3000))
    expect(names).to_have_text(["wait", "poll", "after"])
    press(page, "E")
    expect(selected).to_contain_text("attempt 2998")
    assert page.locator("main *").count() < 1500


def test_the_deepest_step_is_readable_and_linkable(view, page, selected, expect):
    view(*chain(256))
    press(page, "End", "Enter")
    page.reload()
    expect(selected).to_have_attribute("aria-level", "256")
    expect(selected.get_by_text("level 256")).to_be_in_viewport(ratio=0.9)


def test_a_narrow_window_opens_the_details_on_demand(view, page, selected, details, expect):
    page.set_viewport_size({"width": 360, "height": 700})
    view(*checkout())
    expect(details).to_be_hidden()
    page.get_by_role("treeitem", name="send receipt").click()
    expect(details).to_be_in_viewport()
    expect(selected).to_be_in_viewport()
    assert page.get_by_role("main").evaluate("main => main.scrollWidth <= innerWidth")
    page.get_by_role("button", name="Close the details").click()
    expect(details).to_be_hidden()
