// The slots in their usual shapes. Each view gives null for any other shape.

import { conversationView } from "./chat-view.js";
import { turnsIn, turnsOfCall } from "./conversation.js";
import { copyButton } from "./copying.js";
import { el } from "./dom.js";
import { duration } from "./format.js";
import { valueView } from "./json-view.js";
import { inBatches, longText } from "./long-values.js";
import { isObject } from "./parsing.js";

const FRAME = /^\s+(File "|at )/;
const LIBRARY = /site-packages|dist-packages|node_modules|\(node:|at node:|at (java|jdk)\./;

const isText = (value) => value === undefined || typeof value === "string";
const others = (members) => Object.keys(members).length > 0 && valueView(members);

/** `speaker` is who the slot is from, if its step called a model. */
export function contentView(content, speaker) {
  const turns = speaker ? turnsOfCall(content, speaker) : turnsIn(content);
  if (turns) return conversationView(turns, valueView);
  return speaker ? [el("p.unrecorded", "This span recorded no messages here."), valueView(content)] : null;
}

export function errorView(error) {
  if (!isObject(error)) return null;
  const { type, message, stacktrace, ...rest } = error;
  if (![type, message, stacktrace].every(isText) || !(type || message || stacktrace)) return null;
  const copy = (what, text) => text && copyButton(what, text, `Copy ${what}`);
  return [
    (type || message) &&
      el("div.failure", copy("message", message), type && el("strong", type), message && longText(message)),
    stacktrace && el("div.stack", copy("stack", stacktrace), longText(stacktrace, stackLines)),
    others(rest),
  ];
}

/** Dims the frames of libraries, with the source lines under them, so that the app's own stand out. */
function stackLines(text) {
  let inLibrary = false;
  return text.split(/(?<=\n)/).map((line) => {
    const indented = /^\s/.test(line);
    if (FRAME.test(line) || !indented) inLibrary = indented && LIBRARY.test(line);
    return el(`span.line.${inLibrary ? "muted" : indented ? "own" : "lead"}`, line);
  });
}

export function logsView(entries, zeroMs) {
  const known = (entry) => isObject(entry) && ["span", "event", "log"].includes(entry.type);
  if (!Array.isArray(entries) || !entries.length || !entries.every(known)) return null;
  // What happened comes before the span's own description, which is long and alike from span to span.
  const ordered = entries.toSorted((a, b) => (a.type === "span") - (b.type === "span"));
  return inBatches(ordered, (entry) =>
    entry.type === "span" ? spanEntry(entry) : timedEntry(entry, zeroMs),
  );
}

function spanEntry({ type, resource, scope, ...members }) {
  const folded = (name, value) =>
    value !== undefined && el("details", el("summary", el("span.key", name)), valueView(value));
  return el(
    "div.log",
    el("div.lead", type),
    others(members),
    folded("scope", scope),
    folded("resource", resource),
  );
}

function timedEntry({ type, ...members }, zeroMs) {
  const nanoseconds = members.time_unix_nano?.source ?? members.time_unix_nano;
  const offset = typeof nanoseconds === "string" ? nanoseconds / 1000 - zeroMs * 1000 : NaN;
  const when = Number.isFinite(offset) && `${offset < 0 ? "−" : "+"}${duration(Math.abs(offset))}`;
  if (when) delete members.time_unix_nano;
  const lead = {};
  for (const key of ["severity_text", "name", "body"]) {
    if (typeof members[key] !== "string") continue;
    lead[key] = members[key];
    delete members[key];
  }
  const { attributes, ...rest } = members;
  return el(
    "div.log",
    el(
      "div.lead",
      when && el("span.muted", { title: `${nanoseconds} ns` }, when),
      el("span.badge", lead.severity_text ?? type),
      lead.name,
    ),
    lead.body && el("div.prose", longText(lead.body)),
    attributes !== undefined && valueView(attributes),
    others(rest),
  );
}
