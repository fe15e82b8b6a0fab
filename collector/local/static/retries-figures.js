// The Retries page's totals, and what the reader should know before trusting them.

import { el, notice } from "./dom.js";
import { count, dollars, duration, number } from "./format.js";

const MODELS_NAMED = 10;

/** The measures of waste, by the address's `sort`. */
export const WASTE = new Map([
  ["", { label: "Time wasted", key: "wasted_us", format: duration }],
  ["tokens", { label: "Tokens wasted", key: "wasted_tokens", format: number }],
  ["cost", { label: "Money wasted", key: "wasted_usd", format: dollars }],
]);

export const hasRetries = (counts) => counts.retried + counts.hidden_retries + counts.wasted_tokens > 0;

/** Tokens with no price are not free, so beside them an amount is only the least that it can be. */
function money(usd, hasUnpriced) {
  if (!hasUnpriced) return dollars(usd);
  return usd > 0 ? `≥\u00a0${dollars(usd)}` : "No price";
}

export const moneySpent = (counts) => money(counts.cost_usd, counts.unpriced_tokens > 0);
export const moneyWasted = (counts) =>
  money(counts.wasted_usd, counts.unpriced_tokens > 0 && counts.wasted_tokens > 0);

export function figures(counts, graphs) {
  const figure = (label, value, note) => el("div", el("dt", label), el("dd", value), el("dd.muted", note));
  const { retried, pending, hidden_retries: hidden } = counts;
  const tokens = counts.input_tokens + counts.output_tokens;
  const steps = `of ${count(counts.steps, "step")}${graphs ? ` in ${count(graphs, "graph")}` : ""}`;
  const attempts = `${number(counts.failed_attempts)} of ${count(counts.attempts, "attempt")} failed`;
  return [
    retried > 0 && [
      figure("Retried", number(retried), steps),
      figure("Recovered", number(counts.recovered), "an attempt gave the answer"),
      figure("Gave up", number(counts.gave_up), "the last attempt failed"),
    ],
    pending > 0 && figure("Pending", number(pending), "may yet be tried again"),
    hidden > 0 && figure("Hidden retries", number(hidden), "inside spans, at an unknown cost"),
    retried > 0 && figure("Time wasted", duration(counts.wasted_us), attempts),
    tokens > 0 && figure("Tokens wasted", number(counts.wasted_tokens), `of ${count(tokens, "token")}`),
    tokens + counts.cost_usd > 0 && [
      figure("Cost", moneySpent(counts), "of all model calls"),
      figure("Money wasted", moneyWasted(counts), "on retries"),
    ],
  ];
}

export function caveats({ counts, estimated, uncounted, unpriced_models: models }) {
  return [
    uncounted > 0 && notice("Still counting.", `The figures leave out ${count(uncounted, "graph")} so far.`),
    estimated &&
      notice(
        "The data is sampled.",
        "Failures, retries and waste are exact. Graphs, steps, attempts, tokens and cost are estimates.",
      ),
    counts?.unpriced_tokens > 0 && unpriced(counts.unpriced_tokens, models),
  ];
}

function unpriced(tokens, models) {
  const named = models.slice(0, MODELS_NAMED).map((model) => model || "unnamed models");
  const more = models.length > MODELS_NAMED && ` and ${number(models.length - MODELS_NAMED)} more`;
  return notice(`No price is known for ${count(tokens, "token")}.`, [
    "The amounts leave them out. Give the server --prices for ",
    named.join(", "),
    more,
    ".",
  ]);
}
