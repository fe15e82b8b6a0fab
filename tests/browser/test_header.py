"""What a graph's header says of the run as a whole."""

import re

import pytest

from support.local_server import failed, opening, step, step_open
from tests.browser.graphs import path, span, timed, with_slots


@pytest.fixture
def header(page):
    return page.locator(".graph-header")


def test_an_ok_root_does_not_hide_a_failure_that_no_retry_followed(view, served, header, selected, expect):
    view(step(), failed(path(0), name="workflow", **timed(1, 5)), failed(path(0, 0), **timed(2, 1)))
    expect(header.locator(".state")).to_have_text("Step failed")
    expect(header).to_contain_text("2 steps below it ended in failure")
    header.get_by_role("link", name="workflow").click()
    expect(selected).to_contain_text("workflow")
    served.send(step(path(0), name="workflow", attempt=1, **timed(10, 5)))
    expect(header.locator(".state")).to_have_text("OK")
    expect(header).not_to_contain_text("ended in failure")


def test_a_run_that_has_gone_silent_says_when_it_was_last_heard(view, served, page, header, selected, expect):
    served.now -= 2.5 * 3600
    view(opening(), step_open(name="job"))
    expect(header).to_contain_text("Silent: last heard 2 hours ago")
    expect(selected).to_contain_text("Silent")
    page.keyboard.press("u")
    expect(page.get_by_role("row", name="job")).to_contain_text(re.compile("Silent.*last heard 2 hours ago"))
    page.go_back()
    served.now += 2.5 * 3600
    served.send(step(path(0)))
    expect(header.locator(".state")).to_have_text("Running")
    expect(selected).to_contain_text("Running")


def test_a_wrong_clock_in_the_browser_does_not_make_a_run_silent(view, served, page, header, expect):
    page.clock.set_system_time(served.now + 3600)
    view(opening(), step_open())
    expect(header).to_contain_text(re.compile("Running.*last heard under a minute ago"))


def test_models_and_tokens_are_shown_for_the_run_and_the_step(view, page, header, details, expect):
    def call(record, model, tokens):
        return with_slots(record, logs=span(model=model, usage={"input_tokens": tokens, "output_tokens": 5}))

    view(
        *(step(name="agent"), failed(path(0), **timed(1, 5)), step(path(0), attempt=1, **timed(10, 5))),
        *call(step(path(0, 0), name="first", **timed(2, 1)), "small", 200),
        *call(step(path(0, 1), name="second", **timed(11, 1)), "large", 1000),
    )
    expect(header.locator(".facts").last.get_by_role("listitem")).to_have_text(
        [
            "models small, large",
            "tokens 1,200 in, 10 out",
            "cost not known",
            "wasted on retries 205 tokens",
            "no price for large, small (1,210 tokens)",
        ]
    )
    expect(details).to_contain_text("Tokens inside1,200 in, 10 out")
    page.get_by_role("treeitem", name="second, 1,005 tokens").click()
    expect(details).to_contain_text("ModellargeTokens1,000 in, 5 out")


def test_a_run_shows_its_cost_and_waste_and_no_unpriced_token_as_free(view, served, header, expect):
    def call(record, model, **cost):
        return with_slots(record, logs=span(model=model, usage={"input_tokens": 100} | cost))

    first = call(failed(path(0), **timed(1, 5)), "priced", cost_usd=0.00042)
    view(step(), *first, *call(step(path(0), attempt=1, **timed(10, 5)), "priced", cost_usd=1.5))
    expect(header).to_contain_text("cost $1.50wasted on retries 100 tokens, $0.00042")
    served.send(*call(step(path(1)), "our-own"))
    expect(header).to_contain_text(
        "cost at least $1.50wasted on retries 100 tokens, at least $0.00042no price for our-own (100 tokens)"
    )


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"reason": "chance", "rate": "0.005", "upstream_rate": "0.25"}, "by chance.* 0.5% .*keeps 25%"),
        ({"reason": "failure", "partial": "true"}, "because something in it failed.*only part of its trace"),
        ({"reason": "whim", "rate": "x"}, "for the reason “whim”\\."),
    ],
)
def test_a_sampled_graph_says_why_it_was_kept(tags, words, view, header, expect):
    view(opening(tags={f"sampling.{key}": text for key, text in tags.items()}), step())
    expect(header).to_contain_text(re.compile(words))
