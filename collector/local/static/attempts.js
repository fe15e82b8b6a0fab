// The attempts of a retried step: why they are one step, why each failed, and what lay between them.

import { href } from "./address.js";
import { el } from "./dom.js";
import { count, duration, withoutPackage } from "./format.js";
import { inputChange } from "./input-change.js";
import { inBatches } from "./long-values.js";
import { stateLabel } from "./states.js";
import { awaitsRetry, hiddenRetries, wasAskedAgain } from "./tree.js";

const REASONS_SHOWN = 3;
// By the span entry's `retry_evidence`. Any other value is the name of a counter.
const EVIDENCE = new Map([
  ["observation", "Grouped by observation: a call failed and was made again, or a message came again."],
  ["reask", "A re-ask: the app rejected the model's answer, and asked again with a complaint about it."],
  ["transparent-retry", "Grouped because gRPC marks the call as sent again."],
  ["otel_bridge.retry_key", "Grouped by your retry key, which these spans share."],
  ["otel_bridge.retryable", "Grouped because the call is declared retryable, and was made again."],
  ["celery", "Grouped by identity: they ran the same Celery task id."],
  ["temporal", "Grouped by identity: they ran the same Temporal activity."],
  ["langgraph", "Grouped by identity: they ran the same LangGraph node from the same checkpoint."],
  ["message", "Grouped by identity: the same message or job was given to the same consumer again."],
  ["pydantic_ai.tool.retry.attempt", "Grouped because the failed call asked the model to try again."],
]);
// For records that give no evidence, by the step's `attempt_grouping`.
const GROUPINGS = {
  declared: "The spans, or a rule, declare these to be attempts of one step.",
  observed_retry: "Grouped by observation: a call failed, and the same call followed.",
};

/** `tries` are some of the rows under `step`. */
export function whyGrouped(step, tries) {
  const names = [...new Set(tries.map((row) => row.attempt.retry_evidence).filter(Boolean))];
  const reasons = names
    .slice(0, REASONS_SHOWN)
    .map((name) => EVIDENCE.get(name) ?? `Grouped by a counter: ${name} counts on from the attempt before.`);
  const text = reasons.join(" ") || GROUPINGS[step.grouping];
  return text && el("p.aside", text);
}

export const attemptBefore = (row) => (row.kind === "attempt" && row.parent.children[row.place - 2]) || null;

export function attemptList(step, feed, signal) {
  // A failover changes these.
  const varying = ["service", "model"].filter(
    (key) => new Set(step.children.map((row) => row.attempt[key]).filter(Boolean)).size > 1,
  );
  const entry = (row) => el("div", between(row, feed, signal), attemptLink(row, feed.id, varying));
  return el(
    "section.slot",
    { "aria-label": "Attempts" },
    el("header", el("h3", count(step.children.length, "attempt"))),
    inBatches(step.children, entry),
  );
}

/** The pause before an attempt, and what was asked differently. */
export function between(row, feed, signal) {
  const before = attemptBefore(row);
  if (!before) return null;
  const pause = before.end === null ? -1 : row.start - before.end;
  const timing =
    pause >= 0 ? `Waited ${duration(pause)}.` : `Began before attempt ${before.attempt.attempt} had ended.`;
  return el("div.between", el("span", timing), " ", inputChange(before, row, feed, signal));
}

/** What an attempt's status does not say of its retries, in sentences. */
export function retryNotes(row) {
  const hidden = hiddenRetries(row);
  return [
    hidden > 0 &&
      `The library made ${count(hidden, "retry", "retries")} inside this span, whose duration includes them.`,
    wasAskedAgain(row) && "The model answered, but the app rejected the answer and asked again.",
    awaitsRetry(row) && "It failed and said that it will be retried. This graph has no later attempt.",
  ].filter(Boolean);
}

function attemptLink(row, graph, varying) {
  const { path, attempt, state, start, end } = row;
  const { error_class: failure, error_message: message } = attempt;
  return el(
    "a.attempt",
    { href: href({ graph, step: path, attempt: attempt.attempt }) },
    el("span", `attempt ${attempt.attempt}`),
    stateLabel(state),
    varying.map((key) => attempt[key] && el("span.muted", attempt[key])),
    end !== null && el("span.lasted", duration(end - start)),
    failure &&
      el(
        "span.cause",
        el("strong", withoutPackage(failure)),
        message && message !== failure && [" ", el("span", message)],
      ),
    retryNotes(row).map((text) => el("span.cause", text)),
  );
}
