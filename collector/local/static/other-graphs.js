// The graphs that hold attempts of one piece of work, such as a job that ran again in a new trace.

import { href } from "./address.js";
import { get } from "./api.js";
import { el, refill } from "./dom.js";
import { count, moment } from "./format.js";
import { poll } from "./polling.js";
import { graphName, graphState, stateLabel } from "./states.js";

// The next attempt may come while this one is being read.
const REFRESH_MS = 5000;

export function otherGraphs(work, feed, signal) {
  const element = el("div");
  poll(signal, async () => {
    const { traces, next } = await get(["traces"], { work_id: work }, signal);
    refill(element, traces, () => listOf(traces.toReversed(), next !== null, work, feed.summary.trace_id));
    return REFRESH_MS;
  });
  return element;
}

function listOf(graphs, isCut, work, own) {
  if (graphs.every((graph) => graph.trace_id === own)) {
    return el("p.aside", "No other graph on this server has an attempt of this work.");
  }
  const link = (graph) =>
    el(
      "a.attempt",
      { href: href({ graph: graph.trace_id, work }), "aria-current": graph.trace_id === own || null },
      el("span", graphName(graph)),
      stateLabel(graphState(graph)),
      graph.trace_id === own && el("span.muted", "this graph"),
      graph.started_at && el("span.lasted", moment(graph.started_at)),
    );
  const title = `Attempted in ${isCut ? "over " : ""}${count(graphs.length, "graph")}`;
  return el(
    "section.slot",
    { "aria-label": "Attempts in other graphs" },
    el("header", el("h3", title), isCut && el("span.muted", "these are the latest")),
    graphs.map(link),
  );
}
