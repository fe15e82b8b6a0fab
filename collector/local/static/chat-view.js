// A conversation's turns. Keys that are not understood are still shown, as plain JSON.

import { el } from "./dom.js";
import { count } from "./format.js";
import { inBatches, longText } from "./long-values.js";

const KEYS_UNFOLDED = 3;
const VERBS = { call: "calls", result: "result of" };

/** `turns` are from conversation.js, and `show` renders any JSON value. */
export function conversationView(turns, show) {
  function partView({ kind, name, value, rest }) {
    if (kind === "other") return el("div", show(value));
    if (kind === "text") return el("div", el("div.prose", longText(value)), remainder(rest, show));
    return el(
      "div.tool",
      { "data-kind": kind },
      el("div", el("span.muted", VERBS[kind]), " ", el("strong", name ?? "a tool")),
      value !== undefined && show(value),
      remainder(rest, show),
    );
  }

  function turnView({ role, parts, rest }) {
    if (role === undefined) return remainder(rest, show) || "";
    const body = [el("div.role", role), inBatches(parts, partView), remainder(rest, show)];
    return el("div.message", { "data-role": role }, body);
  }

  return inBatches(turns, turnView);
}

const isEmpty = (value) => value === null || (value instanceof Object && !Object.keys(value).length);

/** Metadata is longer than most messages, so it starts folded, and what is empty is left to the raw text. */
function remainder(members, show) {
  const filled = Object.entries(members).filter(([, value]) => !isEmpty(value));
  if (!filled.length) return null;
  const shown = show(Object.fromEntries(filled));
  const isShort = filled.length <= KEYS_UNFOLDED && !filled.some(([, value]) => value instanceof Object);
  if (isShort) return el("div.remainder", shown);
  return el("details.remainder", el("summary", count(filled.length, "more key")), shown);
}
