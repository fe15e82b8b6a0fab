// Turns what was asked for into requests for graphs.

import { get, nullIfAbsent } from "./api.js";
import { moments } from "./time-range.js";

// Later than any revision, so the reply is a summary with no steps.
const NO_STEPS = { since: "9".repeat(18) };
// The first that matches gives the id. Jaeger and Zipkin write short ones, and X-Ray and UUIDs have dashes.
const ID_FORMS = [
  /trace[\W_]?id\W+(?:0x)?([0-9a-f][0-9a-f-]{14,35})(?![\w-])/i,
  /(?:\b|0x)([0-9a-f]{32})\b/i,
  /\b1-([0-9a-f]{8}-[0-9a-f]{24})\b/i,
  /^\W*(?:0x)?([0-9a-f-]{15,36})\W*$/i,
];

export const summaryOf = (id, signal) => get(["traces", id], NO_STEPS, signal).catch(nullIfAbsent);

/** Finds an id in what was pasted, such as a `traceparent` header, a log line or a link. */
function traceIdIn(text) {
  const written = ID_FORMS.map((form) => form.exec(text)?.[1].replaceAll("-", ""));
  const digits = written.find((each) => each?.length >= 15 && each.length <= 32);
  return digits?.toLowerCase().padStart(32, "0");
}

/**
 * Gives a page of the list, and `filters` that match all its pages (null for a single graph).
 * `byId` says that an id was found, which overrules the other filters.
 */
export async function findGraphs({ q = "", sort = "", cursor = "", ...chosen }, signal) {
  const list = async (filters) => ({
    filters,
    ...(await get(["traces"], { ...filters, sort, cursor }, signal)),
  });
  const text = q.trim();
  const id = traceIdIn(text);
  if (id) {
    const page = await list({ otel_trace_id: id });
    if (page.traces.length) return { ...page, byId: true };
    const graph = await summaryOf(id, signal);
    if (graph) return { traces: [graph], next: null, filters: null, byId: true };
  }
  const filters = { ...chosen, ...moments(chosen) };
  const named = await list({ ...filters, name: text });
  if (named.traces.length || !text || chosen.session_id) return named;
  return list({ ...filters, session_id: text });
}
