// Turns what was asked for into requests for graphs.

import { get, nullIfAbsent } from "./api.js";
import { moments } from "./time-range.js";

// Later than any revision, so the reply is a summary with no steps.
const NO_STEPS = { since: "9".repeat(18) };

/** Takes an id alone, with a UUID's dashes, in a `traceparent`, or in Jaeger's and Zipkin's short form. */
function traceIdIn(text) {
  const digits = /^00-([0-9a-f]{32})-[0-9a-f]{16}-\w\w$/i.exec(text)?.[1] ?? text.replaceAll("-", "");
  return /^[0-9a-f]{15,32}$/i.test(digits) ? digits.toLowerCase().padStart(32, "0") : null;
}

export async function findGraphs({ q = "", ...filters }, signal) {
  const name = q.trim();
  const id = traceIdIn(name);
  if (id) {
    const page = await get(["traces"], { ...filters, otel_trace_id: id }, signal);
    if (page.traces.length) return page;
    if (!Object.keys(filters).length) {
      const graph = await get(["traces", id], NO_STEPS, signal).catch(nullIfAbsent);
      if (graph) return { traces: [graph], next: null };
    }
  }
  return get(["traces"], { ...filters, ...moments(filters), name }, signal);
}
