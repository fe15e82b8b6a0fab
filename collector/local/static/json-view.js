// JSON as a folding outline, with strings as the text that they hold.

import { asBatch, asMessage, messageView, remainderView } from "./chat-view.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { inBatches, longText } from "./long-values.js";

// What lies past these starts folded, and is built when opened.
const OPEN_DEPTH = 6;
const OPEN_ENTRIES = 300;

/** A number that a double would change, as it was written. */
class Digits {
  constructor(source) {
    this.source = source;
  }

  toString() {
    return this.source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

/** Gives undefined if the text cannot be shown faithfully as JSON. */
export function parseExactly(text) {
  const keepDigits = (_, value, context) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    if (!context) throw new RangeError("this browser does not give a number's digits");
    return new Digits(context.source);
  };
  try {
    return JSON.parse(text, keepDigits);
  } catch {
    return undefined;
  }
}

export const isObject = (value) =>
  value instanceof Object && !Array.isArray(value) && !(value instanceof Digits);
const hasMembers = (value) => (Array.isArray(value) || isObject(value)) && Object.keys(value).length > 0;

export function valueView(value, depth = 0, budget = { entries: OPEN_ENTRIES }) {
  if (!hasMembers(value)) return scalar(value);
  const inner = (member) => valueView(member, depth + 1, budget);
  const asChat = (each) => depth < OPEN_DEPTH && asMessage(each);
  if (asChat(value)) return messageView(asMessage(value), inner, parseExactly);
  if (Array.isArray(value) && value.every(asChat)) return inBatches(value, inner);
  const batch = depth < OPEN_DEPTH && asBatch(value);
  if (batch) return el("div", valueView(batch.messages, depth, budget), remainderView(batch.others, inner));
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
