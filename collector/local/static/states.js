// What a status means to a reader. The API's `in_flight` covers several different things.

import { el } from "./dom.js";
import { count, number } from "./format.js";

const PLACEHOLDER_NAME = "(missing span)";

export const LABELS = {
  ok: "OK",
  error: "Error",
  running: "Running",
  unfinished: "Unfinished",
  missing: "Missing",
  awaited: "Not arrived",
};

/** Of an attempt, or of a graph's summary, which has its root's name and status. */
export function stateOf({ status, name }, graphIsClosed) {
  if (status !== "in_flight") return status;
  if (name === null) return "awaited";
  if (name === PLACEHOLDER_NAME) return "missing";
  return graphIsClosed ? "unfinished" : "running";
}

export function stateLabel(state) {
  return el("span.state", { "data-state": state }, el("span.dot"), LABELS[state]);
}

export const graphName = (summary) => summary.name ?? "(root not arrived)";

/** A summary's duration covers completed attempts only, which understates a graph that still runs. */
export const graphDuration = (summary) =>
  stateOf(summary, summary.closed) === "running" ? null : summary.duration_us;

export function flags(summary) {
  return [
    summary.retry_count > 0 && el("span.badge.retry", count(summary.retry_count, "retry", "retries")),
    summary.error_count > 0 && el("span.badge.error", count(summary.error_count, "error")),
    summary.records_lost > 0 && el("span.badge.loss", `${number(summary.records_lost)} lost`),
    summary.truncated && el("span.badge.loss", "truncated"),
  ];
}
