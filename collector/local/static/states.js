// What a status means to a reader. The API's `in_flight` covers several different things.

import { serverNow } from "./api.js";
import { el } from "./dom.js";
import { ago, count, duration, number } from "./format.js";

export const PLACEHOLDER_NAME = "(missing span)";
// Nothing is sent when a process dies, so all that shows it is a long time with no record.
const SILENCE_MS = 5 * 60e3;

export const LABELS = {
  ok: "OK",
  error: "Error",
  flawed: "Step failed",
  running: "Running",
  silent: "Silent",
  unfinished: "Unfinished",
  missing: "Missing",
  awaited: "Not arrived",
};

const silenceOf = (summary) => serverNow() - Date.parse(summary.last_record_at);
export const lastHeard = (summary) => `last heard ${ago(silenceOf(summary))}`;

/** The state of a graph's attempts that have started and not ended. */
export function openState(summary) {
  if (summary.closed) return "unfinished";
  return silenceOf(summary) < SILENCE_MS ? "running" : "silent";
}

/** Of an attempt. `open` is its graph's `openState`. */
export function stateOf({ status, name }, open) {
  if (status !== "in_flight") return status;
  if (name === null) return "awaited";
  return name === PLACEHOLDER_NAME ? "missing" : open;
}

/** A summary has its root's name and status. An ok root does not speak for the work that it started. */
export function graphState(summary) {
  const state = stateOf(summary, openState(summary));
  if (state !== "ok") return state;
  if (summary.failed_step_count > 0) return "flawed";
  return summary.in_flight ? openState(summary) : state;
}

export function stateLabel(state) {
  return el("span.state", { "data-state": state }, el("span.dot"), LABELS[state]);
}

export const graphName = (summary) => summary.name ?? "(root not arrived)";

/** As text. While an attempt has not ended, all that is known is the least that its graph takes. */
export const graphDuration = ({ elapsed_us: elapsed, in_flight: isOpen }) =>
  elapsed === null ? null : `${isOpen ? "≥\u00a0" : ""}${duration(elapsed)}`;

export function flags(summary) {
  return [
    summary.retry_count > 0 && el("span.badge.retry", count(summary.retry_count, "retry", "retries")),
    summary.error_count > 0 && el("span.badge.error", count(summary.error_count, "error")),
    summary.records_lost > 0 && el("span.badge.loss", `${number(summary.records_lost)} lost`),
    summary.truncated && el("span.badge.loss", "truncated"),
  ];
}
