"""Redraws docs/viewer.png from a made-up trace: `python -m tests.browser.screenshot`."""

import json
import tempfile

from support import otlp
from support.program import ANY_PORTS, REPOSITORY, Program
from tests.browser.chromium import launched

TRACE = 0x4F1C9A7E52D03B68A1E47C09D5B3F826
STACK = """Traceback (most recent call last):
  File "/app/shop/payments.py", line 48, in refund
    reply = client.post("/v1/refunds", json=order)
  File "/venv/site-packages/httpx/_client.py", line 1144, in post
    return self.request("POST", url, json=json)
httpx.ReadTimeout: no reply within 0.4 s"""


def model_call(input_tokens, output_tokens):
    usage = {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"} | usage


def spans():
    made = []

    def add(parent, name, start, end, attributes=None, error=None):
        events = []
        if error:
            details = {"type": error, "message": "no reply within 0.4 s", "stacktrace": STACK}
            events = [otlp.event("exception", end, {f"exception.{k}": v for k, v in details.items()})]
        number = len(made) + 1
        made.append(
            otlp.span(
                number, parent, name, start, end, attributes, failed=bool(error), trace=TRACE, events=events
            )
        )
        return number

    root = add(0, "POST /support/reply", 0, 4180)
    context = add(root, "load conversation", 12, 236)
    add(context, "SELECT tickets", 20, 94)
    add(context, "SELECT messages", 101, 228)
    agent = add(root, "invoke_agent support", 250, 3890)
    add(agent, "chat", 262, 470, {"retry.attempt": 0}, "RateLimitError")
    add(agent, "chat", 640, 1310, {"retry.attempt": 1} | model_call(1840, 96))
    add(add(agent, "execute_tool find_order", 1325, 1490), "GET /orders/{id}", 1334, 1478)
    for attempt, (start, end) in enumerate([(1505, 1925), (2030, 2450), (2660, 2930)]):
        error = "ReadTimeout" if attempt < 2 else None
        order = {"order": "A-20417", "amount_cents": 4900, "reason": "arrived damaged", "notify": attempt < 2}
        attributes = {"otel_bridge.retry_key": "A-20417", "gen_ai.tool.call.arguments": json.dumps(order)}
        refund = add(agent, "execute_tool refund", start, end, attributes, error)
        add(refund, "POST /v1/refunds", start + 10, end - 8, None, error)
    add(agent, "write answer", 2950, 3875, model_call(2310, 184))
    add(add(root, "send reply", 3905, 4165), "publish outbox", 3930, 4120)
    return made


def main():
    with tempfile.TemporaryDirectory() as data_dir, launched() as browser:
        collector = Program("collect", *ANY_PORTS, "--data-dir", data_dir, "--settle", "0.2")
        try:
            resource = {"service.name": "support-agent", "deployment.environment": "staging"}
            collector.post(otlp.request(*spans(), resource=resource)).raise_for_status()
            page = browser.new_page(viewport={"width": 1280, "height": 780}, device_scale_factor=1.25)
            page.goto(f"{collector.server_url}/?graph={TRACE:032x}")
            page.get_by_role("treeitem", name="execute_tool refund").click()
            page.locator(".changes").wait_for()
            page.get_by_text("still open").wait_for(state="detached")
            page.mouse.move(0, 0)
            page.screenshot(path=REPOSITORY / "docs/viewer.png")
        finally:
            collector.stop()


if __name__ == "__main__":
    main()
