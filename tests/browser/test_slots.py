"""Reading, copying and saving slots."""

import json
import re

import pytest

from otel_bridge.records.values import capture
from support.local_server import failed, handle, opening, step, value
from tests.browser.graphs import with_slots


def copied(page, expect, slot):
    control = page.get_by_role("button", name=f"Copy {slot}")
    control.click()
    expect(page.locator("#announcer")).to_have_text(f"Copied: {slot}")
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("secure", [True, False])
def test_json_keeps_its_digits_and_is_copied_exactly(secure, view, page, details, expect):
    content = {"id": 2**64 + 1, "zip": "12345", "lines": "a\nb", "secure": secure}
    view(*with_slots(step(), input=content))
    if not secure:
        page.evaluate("navigator.clipboard.writeText = undefined")
    expect(details).to_contain_text("id 18446744073709551617")
    expect(details).to_contain_text('zip "12345"')
    assert copied(page, expect, "input") == json.dumps(content)
    page.get_by_role("button", name="Raw input").click()
    expect(details).to_contain_text(json.dumps(content))


def test_messages_read_as_a_conversation(view, details, expect):
    call = {"id": "c1", "type": "function", "function": {"name": "injector", "arguments": '{"city":"Oslo"}'}}
    asked = [{"role": "user", "parts": [{"type": "text", "content": "Rain?"}], "unknown": 7}]
    answered = {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]}
    view(*with_slots(step(), input=asked, output=answered))
    expected = ["user Rain? unknown 7", "assistant calls injector city Oslo id c1"]
    expect(details.locator(".message")).to_have_text(expected, use_inner_text=True)


def test_langchains_messages_read_as_a_conversation(view, details, expect):
    def constructed(kind, **fields):
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", kind],
            "kwargs": fields,
        }

    call = {"name": "weather", "args": {"city": "Oslo"}, "type": "tool_call"}
    asked = [
        constructed("SystemMessage", content="Be brief."),
        {"type": "human", "data": {"content": "Rain?", "type": "human"}},
        {"type": "tool", "content": "wet"},
    ]
    answer = constructed("AIMessageChunk", content="", tool_calls=[call], response_metadata={"a": 1})
    view(*with_slots(step(), input={"messages": [asked]}, output={"generations": [[{"message": answer}]]}))
    expected = ["system Be brief.", "user Rain?", "tool wet", "assistant calls weather city Oslo 1 more key"]
    expect(details.locator(".message")).to_have_text(expected, use_inner_text=True)
    expect(details).not_to_contain_text("generations")


def test_an_errors_message_and_stack_are_copied_as_text(view, page, expect):
    error = {"message": 'no "key"', "stacktrace": 'Traceback:\n  File "app.py"\nKeyError'}
    view(*with_slots(failed(), error=error))
    assert [copied(page, expect, part) for part in ("message", "stack")] == list(error.values())


def test_a_stack_trace_keeps_its_lines_and_logs_have_times(view, details, expect):
    stack = 'Traceback:\n  File "app.py"\n  File "site-packages/lib.py"\n    call()\nKeyError: 1'
    logs = [{"type": "log", "time_unix_nano": 1735787045_703_000_000, "body": "giving up"}]
    view(opening(), *with_slots(failed(), error={"type": "KeyError", "stacktrace": stack}, logs=logs))
    expect(details.locator(".line")).to_have_text(stack.splitlines())
    expect(details.locator(".line.muted")).to_have_count(2)
    expect(details.locator(".log")).to_have_text("+25 ms log giving up", use_inner_text=True)


@pytest.mark.parametrize(
    "odd",
    [
        None,
        [],
        {"type": {"onclick": 1}, "constructor": 1, "__proto__": {"a": 1}},
        [{"type": "event", "name": {}, "time_unix_nano": {"toString": 1}, "attributes": 3}],
        [{"role": "user", "content": [None, 1, [2], {"name": {}, "arguments": 1}, {"function": 1}]}],
        [{"type": "constructor", "id": [1], "kwargs": 1}, {"type": "ai", "data": []}, {"type": {}}],
        {"generations": [[None, 1]], "a": {"messages": [[]]}, "b": {"messages": [[None]]}},
        json.loads("[" * 150 + "]" * 150),
    ],
)
def test_any_json_is_shown_in_any_slot(odd, view, page, expect):
    view(opening(), *with_slots(failed(), input=odd, error=odd, logs=odd))
    expect(page.get_by_role("button", name="Raw")).to_have_count(3)


def test_large_values_are_shown_in_parts_and_copied_whole(view, page, details, expect):
    text = "x" + "🙂" * (2**18 - 2) + "END"
    view(*with_slots(step(), input=text.encode(), output=[{"n": n} for n in range(60_000)]))
    expect(page.get_by_role("button", name="Show 500 more of 60,000")).to_be_attached()
    assert details.locator("*").count() < 1000
    assert copied(page, expect, "input") == text
    page.get_by_role("button", name="Show all").click()
    assert "".join(details.locator(".block").all_text_contents()) == text


def test_cut_and_absent_values_are_flagged_and_bytes_are_saved(view, served, page, selected, details, expect):
    cut, late = value(b'{"a": "bc'), value(b"\x00\xff", "base64")
    slots = {"input": handle(cut, state="truncated", size_bytes=3 * 2**20), "output": handle(late)}
    view(cut, step(slots=slots))
    expect(selected).to_contain_text("value cut")
    expect(details).to_contain_text("Only the start of this value was kept. The whole was 3 MiB")
    expect(details).to_contain_text("This value has not arrived")
    served.send(late)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save output").click()
    assert download.value.path().read_bytes() == b"\x00\xff"


@pytest.mark.parametrize(
    ("limit", "words"), [(200, r"longest strings were shortened.*…\[cut\].*Rain\?"), (40, "Only the start")]
)
def test_cut_json_says_how_it_was_cut(limit, words, view, details, expect):
    kept, text = capture({"image": "x" * 5000, "question": "Rain?"}, limit)
    cut = value(text, kept.encoding)
    view(cut, step(slots={"input": handle(cut, state=kept.state)}))
    expect(details).to_contain_text(re.compile(words))


def test_a_slot_that_failed_to_load_can_be_tried_again(view, page, details, expect):
    page.route("**/slots/input", lambda route: route.abort(), times=1)
    view(*with_slots(step(), input=b"at last"))
    page.get_by_role("button", name="Try again").click()
    expect(details).to_contain_text("at last")
