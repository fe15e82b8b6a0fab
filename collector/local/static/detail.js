// The pane that describes the selected row.

import { href } from "./address.js";
import { button, el, refill } from "./dom.js";
import { count, duration, number } from "./format.js";
import { inBatches } from "./long-values.js";
import { slotSection } from "./slot.js";
import { stateLabel } from "./states.js";

const SLOTS = ["error", "input", "output", "logs"];
const EXPLANATIONS = {
  running: "This attempt is still running. Its slots arrive when it ends.",
  unfinished:
    "This attempt started, and the graph closed with no word of its end. Its process may have died.",
  missing:
    "A placeholder, not a running step: the spans below it name a parent that has not been received. " +
    "If that span arrives, it takes this place.",
  awaited: "No record of this step has arrived. It is known only from the steps below it.",
};
const GROUPINGS = {
  declared: "The spans, or a rule, declare these to be attempts of one step.",
  observed_retry: "These attempts were grouped by observation: a call failed, and the same call followed.",
};

export class Detail {
  #heading = el("div");
  #body = el("div");
  #loading = null;
  #key = null;

  constructor(feed, onClose) {
    this.feed = feed;
    const close = button("Close", onClose, { class: "close", "aria-label": "Close the details" });
    this.element = el(
      "section.detail",
      { tabindex: -1, "aria-label": "Details" },
      close,
      this.#heading,
      this.#body,
    );
  }

  focus() {
    this.element.focus();
  }

  show(row) {
    if (!row) return refill(this.#body, null, () => el("p.muted", "No step of this graph has arrived yet."));
    const hadFocus = this.element.contains(document.activeElement);
    if (row.key !== this.#key) this.element.scrollTop = 0;
    this.#key = row.key;
    const facts = factsOf(row);
    refill(this.#heading, [row.name, row.state, facts], () => heading(row, facts));
    const tries = row.kind === "retried" && row.children.map((each) => each.state);
    refill(this.#body, [row.key, row.state, row.attempt?.slots, tries], () => this.#build(row));
    if (hadFocus && !this.element.contains(document.activeElement)) this.focus();
  }

  #build(row) {
    this.#loading?.abort();
    this.#loading = new AbortController();
    if (row.kind === "retried") return attempts(row, this.feed.id);
    if (row.state in EXPLANATIONS) return el("p.aside", EXPLANATIONS[row.state]);
    const { slots, attempt } = row.attempt;
    const source = {
      route: ["traces", this.feed.id, "steps", row.path, "attempts", attempt, "slots"],
      signal: AbortSignal.any([this.feed.signal, this.#loading.signal]),
      zeroMs: Date.parse(this.feed.summary.started_at),
    };
    const names = SLOTS.filter((name) => slots[name]);
    if (!names.length) return el("p.aside", "This attempt has no slots.");
    return names.map((name) => slotSection(name, slots[name], source));
  }
}

function factsOf(row) {
  const before = row.kind === "attempt" ? row.parent.children[row.place - 2] : null;
  const pause = before && before.end !== null ? row.start - before.end : -1;
  const pairs = [
    row.kind === "attempt" && ["Attempt", number(row.attempt.attempt)],
    !["missing", "awaited"].includes(row.state) && ["Start", `+${duration(row.start)}`],
    row.end !== null && ["Duration", duration(row.end - row.start)],
    pause >= 0 && ["Waited", duration(pause)],
    row.attempt?.error_class && !row.attempt.slots.error && ["Error", row.attempt.error_class],
  ];
  return pairs.filter(Boolean);
}

function heading(row, facts) {
  const fact = ([name, value]) => el("div", el("dt", name), el("dd", value));
  return [el("h2", row.name), el("dl.figures", [["Status", stateLabel(row.state)], ...facts].map(fact))];
}

function attempts(row, graph) {
  const entry = ({ attempt, state, start, end }) =>
    el(
      "a.attempt",
      { href: href({ graph, step: row.path, attempt: attempt.attempt }) },
      el("span", `attempt ${attempt.attempt}`),
      stateLabel(state),
      el("span.muted", attempt.error_class),
      el("span", end !== null && duration(end - start)),
    );
  return [
    row.grouping in GROUPINGS && el("p.aside", GROUPINGS[row.grouping]),
    el(
      "section.slot",
      el("header", el("h3", count(row.children.length, "attempt"))),
      inBatches(row.children, entry),
    ),
  ];
}
