// Turns what was asked for into requests for graphs.

import { get, nullIfAbsent } from "./api.js";
import { moments } from "./time-range.js";

// Later than any revision, so the reply is a summary with no steps.
const NO_STEPS = { since: "9".repeat(18) };
// A search is in the address, and a server takes only so long a one.
const MOST_CHARACTERS = 500;
const MOST_IDS = 15;
const ENCODING_LAYERS = 3;
// The likeliest first. Jaeger and Zipkin write short ids, X-Ray and UUIDs dashes, and Datadog decimals.
const ID_FORMS = [
  /trace[\W_]?id\W+(?:0x)?([0-9a-f][0-9a-f-]{14,35})(?![\w-])/gi,
  /(?:dd|datadog)\W?trace[\W_]?id\W+(?<decimal>\d{1,39})\b/gi,
  /(?:\btraces?\/|\b00-)([0-9a-f]{15,32})\b/gi,
  /(?<![0-9a-f])([0-9a-f]{32})(?![0-9a-f])/gi,
  /\b1-([0-9a-f]{8}-[0-9a-f]{24})\b/gi,
  /(?<![0-9a-f])([0-9a-f]{15,16})(?![0-9a-f])/gi,
  /(?<![0-9a-f])([0-9a-f][0-9a-f-]{14,35})(?![0-9a-f])/gi,
];

export const summaryOf = (id, signal) => get(["traces", id], NO_STEPS, signal).catch(nullIfAbsent);

const hexDigits = ({ 1: id, groups }) =>
  groups?.decimal ? BigInt(id).toString(16).padStart(16, "0") : id.replaceAll("-", "");

/** All that may be a trace's id in what was pasted, such as a header, a log line or a link. */
function idsIn(pasted) {
  let text = pasted;
  for (let layer = 0; layer < ENCODING_LAYERS; layer++)
    text = text.replace(/%[2-7][0-9a-f]/gi, decodeURIComponent);
  const ids = ID_FORMS.flatMap((form) => [...text.matchAll(form)])
    .map(hexDigits)
    .filter((digits) => digits.length >= 15 && digits.length <= 32)
    .map((digits) => digits.toLowerCase().padStart(32, "0"));
  return [...new Set(ids)].slice(0, MOST_IDS);
}

/** Of a text too long for the address, its ids, or else its start. */
export function shortened(text) {
  if (text.length <= MOST_CHARACTERS) return text;
  return idsIn(text).join(" ") || text.slice(0, MOST_CHARACTERS);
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
  for (const id of idsIn(q)) {
    const page = await list({ otel_trace_id: id });
    if (page.traces.length) return { ...page, byId: true };
    const graph = await summaryOf(id, signal);
    if (graph) return { traces: [graph], next: null, filters: null, byId: true };
  }
  return list({ ...chosen, ...moments(chosen), q: q.trim() });
}
