"""Model calls read as turns, whoever recorded them."""

import json
import re

from support.local_server import step
from support.program import run
from support.reference import CAPTURE_FOLDERS, needs_reference
from tests.browser.graphs import path, span, with_slots

OSLO = '{"city": "Oslo"}'
WET = [{"type": "text", "text": "wet"}]
CALL, RESULT = "calls weather city Oslo", "result of weather wet"
SHAPES = {
    "Vercel AI's prompt and text": (
        {"system": "Be brief.", "prompt": "Rain?"},
        b"Yes.",
        ["system Be brief.", "user Rain?", "assistant Yes."],
    ),
    "Vercel AI's tools": (
        [
            {"role": "assistant", "content": [{"type": "tool-call", "toolName": "weather", "input": OSLO}]},
            {"role": "tool", "content": [{"type": "tool-result", "toolName": "weather", "output": WET}]},
        ],
        {"text": "Again.", "toolCalls": [{"toolCallId": "c", "toolName": "weather", "args": OSLO}]},
        [f"assistant {CALL}", f"tool {RESULT}", f"assistant Again. {CALL} toolCallId c"],
    ),
    "OpenAI Agents' items": (
        [
            {"role": "user", "content": "Rain?"},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": OSLO},
            {"type": "function_call_output", "call_id": "c", "output": "wet"},
        ],
        {
            "output": [
                {"type": "reasoning", "summary": []},
                {
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "Yes.", "annotations": []}],
                },
            ]
        },
        ["user Rain?", f"assistant {CALL} call_id c", f"tool {RESULT} call_id c", "assistant Yes."],
    ),
    "Strands' blocks inside text": (
        [{"role": "user", "parts": [{"type": "text", "content": '[{"text": "Rain?"}]'}]}],
        [{"role": "assistant", "parts": [{"toolUse": {"name": "weather", "input": {"city": "Oslo"}}}]}],
        ["user Rain?", f"assistant {CALL}"],
    ),
    "Gemini's parts": (
        {
            "system_instruction": "Be brief.",
            "contents": [
                {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": "wet"}}]}
            ],
        },
        {
            "candidates": [
                {
                    "content": {
                        "role": "model",
                        "parts": [{"function_call": {"name": "weather", "args": OSLO}}],
                    }
                }
            ]
        },
        ["system Be brief.", f"user {RESULT}", f"assistant {CALL}"],
    ),
    "OpenInference's flattened keys": (
        [{"message": {"role": "user", "contents": [{"message_content": {"type": "text", "text": "Rain?"}}]}}],
        [
            {
                "message": {
                    "role": "assistant",
                    "tool_calls": [{"tool_call": {"function": {"name": "weather", "arguments": OSLO}}}],
                }
            }
        ],
        ["user Rain?", f"assistant {CALL}"],
    ),
    "as Python prints them": (
        repr([{"role": "user", "content": 'It\'s "None"\x7f', "name": None}]).encode(),
        {"city": "Oslo"},
        ['user It\'s "None"\x7f', "assistant city Oslo"],
    ),
}


def test_each_shape_of_a_model_call_reads_as_turns(view, page, details, expect):
    records = [step()]
    for number, (name, (asked, answered, _)) in enumerate(SHAPES.items()):
        records += with_slots(
            step(path(number), name=name), input=asked, output=answered, logs=span(model="m")
        )
    view(*records)
    for name, (_, _, turns) in SHAPES.items():
        page.get_by_role("treeitem", name=name).click()
        expect(details.locator(".message")).to_have_text(turns, use_inner_text=True)


def test_data_that_only_resembles_a_conversation_is_left_as_it_is(view, details, expect):
    data = {
        "users": [{"role": "user", "id": 7}, {"role": "button", "text": "OK"}],
        "command": {"name": "ls", "args": ["-l"]},
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": {}}}],
        "prompt": "$ ",
    }
    view(*with_slots(step(), input=data, output=b"[not a list"))
    expect(details).to_contain_text(re.compile("name weather.*not a list"))
    expect(details.locator(".message")).to_have_count(0)


def test_a_model_call_without_its_messages_says_so(view, details, expect):
    view(*with_slots(step(), input={"gen_ai.request.model": "m"}, logs=span(model="m")))
    expect(details).to_contain_text("This span recorded no messages here.gen_ai.request.model m")


def captured_calls():
    """The input and output slots of the captures' model calls, and of all else that holds a message."""
    done = run("convert", *(file for folder in CAPTURE_FOLDERS for file in sorted(folder.glob("[0-9]*"))))
    records = [json.loads(line) for line in done.stdout.splitlines()]
    values = {record["content_id"]: record["value"] for record in records if record["kind"] == "value"}
    for slots in (record["slots"] for record in records if record["kind"] == "step"):
        model = json.loads(values[slots["logs"]["content_id"]])[0].get("model", "")
        for name in sorted(slots.keys() & {"input", "output"}):
            text = values[slots[name]["content_id"]]
            is_chat = bool(model) and "embed" not in model
            if is_chat or re.search("""['"]role['"]""", text):
                yield {"name": name, "handle": slots[name], "text": text, "isChat": is_chat}


# Opening each call in turn would take minutes, so the page draws them all at once.
DRAW_ALL = """async (calls) => {
  const { slotSection } = await import("./slot.js");
  window.fetch = async (url) => Response.json({ value: calls[url.pathname.split("/")[2]].text });
  const { signal } = new AbortController();
  const sections = calls.map(({ name, handle, isChat }, n) =>
    slotSection(name, handle, { route: [n], signal, isChat }));
  const isLoading = (section) => section.querySelector(".value").textContent === "Loading…";
  while (sections.some(isLoading)) await new Promise(requestAnimationFrame);
  const texts = (section, query) => [...section.querySelectorAll(query)].map((each) => each.textContent);
  return sections.map((section) => ({
    roles: texts(section, ".role"),
    prose: texts(section, ".prose"),
    called: texts(section, "[data-kind=call] > :first-child strong"),
    answered: texts(section, "[data-kind=result] > :first-child strong"),
    keys: texts(section, ".key"),
    unrecorded: texts(section, ".unrecorded").length > 0,
  }));
}"""
# How the captures' libraries mark a tool's call, counted in the text and so apart from the viewer's rules.
CALL_MARK = re.compile(r'(?<!"origin":\{)"arguments":|"toolUse\\?":|"type":"tool_use"')
STRUCTURE = {"role", "parts", "tool_calls", "toolUse", "toolResult", "tool_call", "tool_call_result"}


@needs_reference
def test_every_captured_model_call_reads_as_turns_with_its_tool_calls(page, served):
    calls = list({call["text"]: call for call in captured_calls()}.values())
    page.goto(served.server.url + "/?graph=none")
    drawn = page.evaluate(DRAW_ALL, calls)
    for call, shown in zip(calls, drawn, strict=True):
        text = call["text"]
        turns = len(re.findall(r"""['"]role['"]:|"type":"constructor\"""", text))
        assert len(shown["roles"]) == turns, text
        assert shown["unrecorded"] == (turns == 0), text
        assert len(shown["called"]) == len(CALL_MARK.findall(text)), text
        assert not STRUCTURE & set(shown["keys"]), text
        assert not [prose for prose in shown["prose"] if prose.startswith('[{"')], text
        assert not shown["called"] or "a tool" not in shown["called"] + shown["answered"], text
    assert sum(len(shown["called"]) for shown in drawn) > 100
