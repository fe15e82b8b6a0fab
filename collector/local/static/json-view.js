// JSON as a folding outline, with strings as the text that they hold.

import { conversationView } from "./chat-view.js";
import { turnsIn } from "./conversation.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { inBatches, longText } from "./long-values.js";
import { Digits, isObject } from "./parsing.js";

// What lies past these starts folded, and is built when opened.
const OPEN_DEPTH = 6;
const OPEN_ENTRIES = 300;

const hasMembers = (value) => (Array.isArray(value) || isObject(value)) && Object.keys(value).length > 0;

export function valueView(value, depth = 0, budget = { entries: OPEN_ENTRIES }) {
  if (!hasMembers(value)) return scalar(value);
  const turns = depth < OPEN_DEPTH && turnsIn(value);
  if (turns) return conversationView(turns, (member) => valueView(member, depth + 1, budget));
  const entries = Object.entries(value);
  budget.entries -= entries.length;
  return inBatches(entries, ([key, member]) => entry(key, member, depth, budget));
}

function entry(key, value, depth, budget) {
  const name = el("span.key", key === "" ? '""' : key);
  if (!hasMembers(value)) return el("div.entry", name, " ", scalar(value));
  const extent = Array.isArray(value) ? count(value.length, "item") : count(Object.keys(value).length, "key");
  const open = depth < OPEN_DEPTH && budget.entries > 0;
  const summary = el("summary", name, " ", el("span.extent", extent));
  if (open) return el("details", { open: "" }, summary, valueView(value, depth + 1, budget));
  const folded = el("details", summary);
  folded.addEventListener("toggle", () => folded.append(valueView(value)), { once: true });
  return folded;
}

function scalar(value) {
  if (typeof value !== "string") {
    return el("span.literal", value instanceof Digits ? value.source : JSON.stringify(value));
  }
  // Quotes appear only where a string could be taken for something else.
  const ambiguous = /^(|true|false|null|\[\]|\{\}|-?\d+(\.\d+)?(e[+-]?\d+)?|\s{1,40})$/.test(value);
  return longText(ambiguous ? JSON.stringify(value) : value);
}
