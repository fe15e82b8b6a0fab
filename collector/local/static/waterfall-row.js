// One row of the waterfall.

import { el, fill, legible, refill, setAttributes, setText } from "./dom.js";
import { count, duration, number, withoutPackage } from "./format.js";
import { LABELS } from "./states.js";
import { awaitsRetry, hiddenRetries, isOpen, ownTokens, wasAskedAgain } from "./tree.js";

// Deeper rows give their level as a number, since more indentation would leave no room for a name.
const DEEPEST_INDENT = 12;
const MOST_SEGMENTS = 120;
const LONGEST_KEPT_START = 8;
let made = 0;

export class RowView {
  #label = el("span.label");
  #took = el("span.took");
  #track = el("span.track");
  #drawn = {};
  element = el(
    "div.row",
    { role: "treeitem", id: `row-${made++}` },
    this.#label,
    " ",
    this.#took,
    this.#track,
  );

  show(row, top, scale, { selected, collapsed, pattern, hasServices, shared }) {
    const wanted = { row, top, selected, collapsed, pattern, from: scale.from, to: scale.to, now: scale.now };
    if (Object.keys(wanted).every((name) => wanted[name] === this.#drawn[name])) return;
    this.#drawn = wanted;
    this.row = row;
    const name = rowName(row);
    const notes = withMatch(notesOn(row, collapsed, hasServices), row, pattern);
    const took = timeTaken(row, scale.now);
    const spoken = [name, ...notes.map(([, text]) => text), row.end !== null && took, LABELS[row.state]];
    setAttributes(this.element, {
      "data-state": row.state,
      "data-kind": row.kind,
      "aria-label": [...new Set(spoken.filter(Boolean))].join(", "),
      "aria-level": row.level + 1,
      "aria-posinset": row.place,
      "aria-setsize": row.siblings,
      "aria-selected": selected,
      "aria-expanded": row.children.length ? !collapsed : null,
    });
    this.element.style.top = `${top}px`;
    this.element.style.setProperty("--level", Math.min(row.level, DEEPEST_INDENT));
    refill(this.#label, [name, notes, row.level, shared, pattern?.source], () => [
      el("span.twisty"),
      el("span.dot"),
      row.level > DEEPEST_INDENT && el("span.level", { title: "Level" }, number(row.level + 1)),
      el("span.name", { title: legible(name) }, inTwo(name, name === row.name ? shared : 0, pattern)),
      el(
        "span.notes",
        notes.map(([kind, text]) => [
          " ",
          el(`span.badge.${kind}`, { title: legible(text) }, marked(text, pattern)),
        ]),
      ),
    ]);
    setText(this.#took, took);
    fill(this.#track, bars(row, scale));
  }
}

function rowName(row) {
  if (row.kind !== "attempt") return row.name;
  return `attempt ${row.attempt.attempt}${row.name === row.parent.name ? "" : ` · ${row.name}`}`;
}

function notesOn(row, collapsed, hasServices) {
  const { slots = {}, error_class: failure, usage } = row.attempt ?? {};
  const hidden = hiddenRetries(row);
  const hasSlot = (state) => Object.values(slots).some((slot) => slot.state === state);
  const { input, output } = ownTokens(row);
  return [
    hasServices && row.service && row.service !== row.parent?.service && ["service", row.service],
    row.kind === "retried" && ["retry", count(row.children.length, "attempt")],
    hidden > 0 && ["retry", count(hidden, "hidden retry", "hidden retries")],
    wasAskedAgain(row) && ["retry", "answer rejected"],
    awaitsRetry(row) && ["retry", "will retry"],
    failure && ["error", withoutPackage(failure)],
    collapsed && row.errorsBelow > 0 && ["error", `${count(row.errorsBelow, "error")} inside`],
    row.state === "running" && ["running", LABELS.running],
    ["silent", "unfinished", "awaited"].includes(row.state) && ["loss", LABELS[row.state]],
    usage && ["usage", count(input + output, "token")],
    hasSlot("truncated") && ["loss", "value cut"],
    hasSlot("missing") && ["loss", "value missing"],
  ].filter(Boolean);
}

/** The first of a row's texts that the pattern matches. An attempt leaves what it shares to its step. */
export function matchIn(row, pattern) {
  const { error_class: failure, error_message: message, model } = row.attempt ?? {};
  const own = ["name", "service"].filter((key) => row.kind !== "attempt" || row[key] !== row.parent[key]);
  return [...own.map((key) => row[key]), failure, message, model].find((text) => text && pattern?.test(text));
}

/** Adds the text that matched, if the row would not show it. */
function withMatch(notes, row, pattern) {
  const text = matchIn(row, pattern);
  if (!text || text === row.name || notes.some(([, shown]) => pattern.test(shown))) return notes;
  const { index } = pattern.exec(text);
  return [...notes, ["match", index ? `…${text.slice(index)}` : text]];
}

function timeTaken(row, now) {
  if (row.end !== null) return duration(row.end - row.start);
  return row.state === "running" && now !== null ? `${duration(now - row.start)}…` : "–";
}

/** The start that other names share gives way first, so that what tells this one apart stays in view. */
function inTwo(name, shared, pattern) {
  const start = shared > LONGEST_KEPT_START ? shared : 0;
  const line = name.replace(/[\t\n\r]/g, " ");
  return [
    start > 0 && el("span.shared", marked(line, pattern, 0, start)),
    el("span", marked(line, pattern, start)),
  ];
}

/** A stretch of the text, with its part of the first match marked. */
function marked(text, pattern, from = 0, to = text.length) {
  const match = pattern?.exec(text);
  const within = (at) => Math.max(from, Math.min(to, at));
  const [start, end] = match ? [match.index, match.index + match[0].length].map(within) : [to, to];
  return [text.slice(from, start), end > start && el("mark", text.slice(start, end)), text.slice(end, to)];
}

function bars(row, scale) {
  if (row.kind !== "retried") return bar("bar", row, scale);
  // Past a point, more segments than pixels add nothing. Counting from the end keeps the outcome.
  const stride = Math.ceil(row.children.length / MOST_SEGMENTS);
  const tries = row.children.filter((_, index, all) => (all.length - 1 - index) % stride === 0);
  return [bar("thread", row, scale), tries.map((attempt) => bar("bar", attempt, scale))];
}

function bar(look, row, scale) {
  // A step that is not known to have ended runs off the edge; a stand-in covers its children.
  const end = row.end ?? (isOpen(row) ? Infinity : row.reach);
  if (end < scale.from || row.start > scale.to) return null;
  const element = el(`span.${look}`, { "data-state": row.state });
  element.style.left = `${scale.percent(row.start)}%`;
  element.style.width = `${scale.percent(end) - scale.percent(row.start)}%`;
  return element;
}
