// A model's messages as a conversation. Keys that are not understood are still shown, as plain JSON.

import { el } from "./dom.js";
import { inBatches, longText } from "./long-values.js";

const BODIES = ["content", "parts", "tool_calls"];

export function isMessage(value) {
  return typeof value?.role === "string" && BODIES.some((key) => key in value);
}

/** `show` renders any JSON value, and `parse` reads JSON text or gives undefined. */
export function messageView({ role, content, parts, tool_calls: calls, ...others }, show, parse) {
  const remainder = (members) => Object.keys(members).length > 0 && el("div.remainder", show(members));
  const prose = (text) => el("div.prose", longText(text));

  function tool(verb, { type, name, ...members }, key) {
    const { [key]: payload, ...rest } = members;
    const parsed = typeof payload === "string" ? parse(payload) : undefined;
    return el(
      "div.tool",
      el("div", el("span.muted", verb), " ", el("strong", String(name ?? "tool"))),
      payload !== undefined && show(parsed instanceof Object ? parsed : payload),
      remainder(rest),
    );
  }

  function part(value) {
    if (typeof value === "string") return prose(value);
    const textKey =
      value?.type === "text" && ["content", "text"].find((key) => typeof value[key] === "string");
    if (textKey) {
      const { type, [textKey]: text, ...rest } = value;
      return el("div", prose(text), remainder(rest));
    }
    const { function: called, ...call } = value ?? {};
    if (typeof called?.name === "string") return tool("calls", { ...call, ...called }, "arguments");
    if (typeof (value?.name ?? "") !== "string") return el("div", show(value));
    if (value?.type === "tool_call_response")
      return tool("result of", value, "result" in value ? "result" : "response");
    if (value?.type === "tool_use") return tool("calls", value, "input");
    if (value?.name && value.arguments !== undefined) return tool("calls", value, "arguments");
    return el("div", show(value));
  }

  const pieces = [content, parts, calls].flatMap((body) => body ?? []);
  return el(
    "div.message",
    { "data-role": role },
    el("div.role", role),
    inBatches(pieces, part),
    remainder(others),
  );
}
