// A model's messages as a conversation. Keys that are not understood are still shown, as plain JSON.

import { el } from "./dom.js";
import { count } from "./format.js";
import { inBatches, longText } from "./long-values.js";

const BODIES = ["content", "parts", "tool_calls"];

// LangChain's types of message, which are also its class names less "Message" and "Chunk".
const LANGCHAIN_ROLES = new Map([
  ["human", "user"],
  ["ai", "assistant"],
  ["system", "system"],
  ["tool", "tool"],
  ["function", "function"],
]);

/** The value as a message with a role, or undefined if it is none. */
export function asMessage(value) {
  if (typeof value?.role === "string" && BODIES.some((key) => key in value)) return value;
  return value instanceof Object && "type" in value ? fromLangChain(value) : undefined;
}

/** Its fields are bare, in `data`, or the `kwargs` of the class that `id` names. */
function fromLangChain({ type, ...members }) {
  const { data, ...beside } = members;
  const [kind, fields] =
    type === "constructor" && Array.isArray(members.id)
      ? [members.id.at(-1), members.kwargs]
      : [type, data instanceof Object ? { ...beside, ...data } : members];
  const role =
    typeof kind === "string" && LANGCHAIN_ROLES.get(kind.toLowerCase().replace(/message(chunk)?$/, ""));
  if (!role || fields?.content === undefined) return undefined;
  const { type: repeated, ...message } = fields;
  return { ...message, role };
}

/** The messages and other members of a LangChain model call or result, if it is a batch of one. */
export function asBatch(value) {
  const key = ["messages", "generations"].find((each) => Array.isArray(value[each]?.[0]));
  if (!key) return undefined;
  const { [key]: batches, ...others } = value;
  const items = batches.length === 1 ? batches[0] : [];
  const messages = items.map(key === "messages" ? asMessage : generated);
  return messages.length > 0 && messages.every(Boolean) ? { messages, others } : undefined;
}

function generated(generation) {
  const { message, text, type, ...others } = generation ?? {};
  return asMessage(message) && { ...others, ...asMessage(message) };
}

/** Nested metadata is longer than most messages, so it starts folded. */
export function remainderView(members, show) {
  const values = Object.values(members);
  if (values.some((value) => value instanceof Object)) {
    return el("details.remainder", el("summary", count(values.length, "more key")), show(members));
  }
  return values.length > 0 && el("div.remainder", show(members));
}

/** `show` renders any JSON value, and `parse` reads JSON text or gives undefined. */
export function messageView({ role, content, parts, tool_calls: calls, ...others }, show, parse) {
  const remainder = (members) => remainderView(members, show);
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
    const given = value?.name && ["arguments", "args"].find((key) => value[key] !== undefined);
    if (given) return tool("calls", value, given);
    return el("div", show(value));
  }

  const pieces = [content, parts, calls].flatMap((body) => body ?? []).filter((piece) => piece !== "");
  return el(
    "div.message",
    { "data-role": role },
    el("div.role", role),
    inBatches(pieces, part),
    remainder(others),
  );
}
