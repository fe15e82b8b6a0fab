// The pane that describes the selected row.

import { attemptBefore, attemptList, between, retryNotes, whyGrouped } from "./attempts.js";
import { button, el, refill } from "./dom.js";
import { duration, number, tokens } from "./format.js";
import { otherGraphs } from "./other-graphs.js";
import { slotSection } from "./slot.js";
import { stateLabel } from "./states.js";
import { hiddenRetries, isOpen, ownTokens, workOf } from "./tree.js";

const SLOTS = ["error", "input", "output", "logs"];
const EXPLANATIONS = {
  running: "This attempt is still running. Its slots arrive when it ends.",
  silent:
    "This attempt started, and nothing of its graph has arrived for a while. Its process may have died.",
  unfinished:
    "This attempt started, and the graph closed with no word of its end. Its app may have exited first.",
  missing:
    "A placeholder, not a running step: the spans below it name a parent that has not been received. " +
    "If that span arrives, it takes this place.",
  awaited: "No record of this step has arrived. It is known only from the steps below it.",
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
    const tries = row.kind === "retried" ? row.children : [row, attemptBefore(row)];
    const shown = [row.key, tries.map((each) => each && [each.state, each.attempt, retryNotes(each)])];
    refill(this.#body, shown, () => this.#build(row));
    if (hadFocus && !this.element.contains(document.activeElement)) this.focus();
  }

  #build(row) {
    this.#loading?.abort();
    this.#loading = new AbortController();
    const signal = AbortSignal.any([this.feed.signal, this.#loading.signal]);
    const elsewhere = workOf(row) && otherGraphs(workOf(row), this.feed, signal);
    if (row.kind === "retried") {
      return [whyGrouped(row, row.children), attemptList(row, this.feed, signal), elsewhere];
    }
    return [
      attemptBefore(row) && [whyGrouped(row.parent, [row]), between(row, this.feed, signal)],
      retryNotes(row).map((text) => el("p.aside", text)),
      hiddenRetries(row) > 0 && el("p.muted", "To see each attempt, instrument the layer below it."),
      elsewhere,
      row.state in EXPLANATIONS ? el("p.aside", EXPLANATIONS[row.state]) : this.#slots(row, signal),
    ];
  }

  #slots(row, signal) {
    const { slots, model } = row.attempt;
    const source = {
      route: this.feed.slotsRoute(row),
      signal,
      zeroMs: Date.parse(this.feed.summary.started_at),
      isChat: Boolean(model) && !/embed|rerank/i.test(`${model} ${row.name}`),
    };
    const names = SLOTS.filter((name) => slots[name]);
    if (!names.length) return el("p.aside", "This attempt has no slots.");
    return names.map((name) => slotSection(name, slots[name], source));
  }
}

const total = ({ input, output }) => input + output;

function factsOf(row) {
  const { model, usage, error_class: failure, slots } = row.attempt ?? {};
  const hidden = hiddenRetries(row);
  const pairs = [
    row.kind === "attempt" && ["Attempt", number(row.attempt.attempt)],
    row.service && [isOpen(row) ? "Presumed service" : "Service", row.service],
    !["missing", "awaited"].includes(row.state) && ["Start", `+${duration(row.start)}`],
    row.end !== null && ["Duration", duration(row.end - row.start)],
    hidden > 0 && ["Hidden retries", number(hidden)],
    model && ["Model", model],
    usage && ["Tokens", tokens(ownTokens(row))],
    total(row.tokens) > total(ownTokens(row)) && ["Tokens inside", tokens(row.tokens)],
    failure && !slots.error && ["Error", failure],
  ];
  return pairs.filter(Boolean);
}

function heading(row, facts) {
  const fact = ([name, value]) => el("div", el("dt", name), el("dd", value));
  return [el("h2", row.name), el("dl.figures", [["Status", stateLabel(row.state)], ...facts].map(fact))];
}
