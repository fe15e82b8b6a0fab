"""Model calls that are made again: after a complaint about the answer, or to another model or provider."""

import json

import pytest

from support.otlp import request, span
from support.stored import files_fixture  # noqa: F401
from tests.test_observation import attempts, call, spans_of

ASKED = {"role": "user", "content": "Extract the invoice."}
ANSWER = {"role": "assistant", "content": '{"total": -3}'}
COMPLAINT = "1 validation error for Invoice: total must be positive. Fix the errors and try again."


def chat(*messages, error=None, name="chat", **more):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    return call(attributes | more, error, name=name)


def flattened(*messages, name="ChatCompletion"):
    keys = {
        f"llm.input_messages.{n}.message.{k}": v for n, each in enumerate(messages) for k, v in each.items()
    }
    return call(keys, name=name)


def said(text, role="user"):
    return {"role": role, "content": text}


@pytest.mark.parametrize("form", [chat, flattened])
@pytest.mark.parametrize("role", ["user", "tool"])
def test_each_complaint_makes_the_next_attempt(form, role):
    again = ANSWER, said(COMPLAINT, role)
    assert attempts(form(ASKED), form(ASKED, *again), form(ASKED, *again, *again)) == [0, 1, 2]


def test_a_complaint_in_the_first_person_is_one_if_it_is_about_the_answer():
    about_the_answer, own = "I could not parse your reply: invalid JSON", "I get invalid JSON from the API."
    assert attempts(chat(ASKED), chat(ASKED, ANSWER, said(about_the_answer))) == [0, 1]
    assert attempts(chat(ASKED), chat(ASKED, ANSWER, said(own))) == [0, 0]


def test_a_reask_has_its_evidence_and_leaves_the_status_as_it_was(timeline):
    root, first, second = spans_of([chat(ASKED), chat(ASKED, ANSWER, said(COMPLAINT))])
    line = timeline()
    # Under a running parent they are placed one at a time.
    line.send(span(9, 1, "s1", 0, attributes={"logfire.span_type": "pending_span"}), first)
    line.wait(20)
    line.send(second, root)
    [graph] = line.wait(20).values()
    assert [step["status"] for step in graph.steps.values()] == ["ok"] * 3
    assert graph.entry(graph.steps["00000000", 1])["retry_evidence"] == "reask"


@pytest.mark.parametrize(
    "later",
    [
        [chat(ASKED, ANSWER, said("Now in French."))],
        [chat(ASKED, ANSWER, said("Why do I get a validation error in my form?"))],
        [chat(said("Another invoice."), ANSWER, said(COMPLAINT))],
        [call({"gen_ai.tool.name": "lint"}, name="lint"), chat(ASKED, ANSWER, said(COMPLAINT, "tool"))],
        [chat(ASKED)],
    ],
)
def test_a_next_turn_and_a_tools_result_are_no_complaint(later):
    assert not any(attempts(chat(ASKED), *later))


def test_a_failover_is_compared_by_the_users_turns():
    failed = chat(
        said("Be brief.", "system"), ASKED | {"id": "a1"}, error="the moon is wrong", name="openai.chat"
    )
    assert attempts(failed, flattened(ASKED, name="Messages")) == [0, 1]
    assert attempts(failed, flattened(said("Another invoice."), name="Messages")) == [0, 0]


def test_a_model_that_is_only_in_the_name():
    hidden = {"gen_ai.operation.name": "chat"}
    assert attempts(call(hidden, 503, name="chat large"), call(hidden, name="chat small")) == [0, 1]


@pytest.mark.parametrize(
    ("calls", "why"),
    [
        ([chat(ASKED), chat(ASKED, ANSWER, said("Thanks."))], "no complaint"),
        ([call({"sku": 1}), call({"sku": 1})], "did not fail"),
        ([call({}, "oops"), call({}, name="other")], "its name differs"),
    ],
)
def test_show_explains_a_near_miss(files, calls, why):
    assert why in files.run("show", request(*spans_of(calls)), flags=["--why"]).out.decode()
