// How many graphs match the list's filters, on all of its pages.

import { get } from "./api.js";
import { el, refill } from "./dom.js";
import { count, number, zone } from "./format.js";

// Counting reads every match, so on a large store it is asked for less often than the list.
const REST_PER_WORK = 20;
const KINDS = {
  with_failed_steps: "with failed steps",
  with_errors: "with errors",
  with_retries: "with retries",
  with_loss: "with loss",
};

export class Totals {
  #dueAt = 0;
  element = el("ul.facts.totals", { "aria-label": "Totals" });

  /** `filters` is null when there is nothing to count. Unless `isNew`, they are the same as last time. */
  async refresh(filters, isNew, signal) {
    // Until it is answered, what is shown counts another search.
    if (isNew) this.element.ariaBusy = "true";
    const began = performance.now();
    if (!this.element.ariaBusy && began < this.#dueAt) return;
    const totals = filters && (await get(["totals"], filters, signal));
    this.element.ariaBusy = null;
    this.#dueAt = began + (performance.now() - began) * REST_PER_WORK;
    refill(this.element, totals, () => [
      totals && items(totals),
      el("li.muted", `Times in ${zone(Date.now())}`),
      totals?.sampled > 0 && el("li.sample", sampleNote(totals)),
    ]);
  }
}

function items(totals) {
  const some = Object.entries(KINDS).filter(([key]) => totals[key]);
  return [
    el("li", el("strong", count(totals.graphs, "graph"))),
    some.map(([key, words]) => el("li", `${number(totals[key])} ${words}`)),
  ];
}

const sampleNote = ({ sampled }) =>
  `These totals count a sample: ${number(sampled)} of these graphs came through sampling, ` +
  "which keeps failures and retries and drops ordinary graphs.";
