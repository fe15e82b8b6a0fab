// A graph's name, figures and tags, and what the reader should know before trusting it.

import { href, lastVisit } from "./address.js";
import { copyButton } from "./copying.js";
import { el, refill } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { flags, graphDuration, graphName, stateLabel, stateOf } from "./states.js";

const SIBLINGS_SHOWN = 4;
const SHOWN_APART = ["service.name", "otel.trace_id"];

export class GraphHeader {
  #title = el("div.title");
  #figures = el("ul.facts");
  #tags = el("ul.facts");
  #siblings = el("div");
  #notices = el("div", { role: "status" });
  element = el(
    "header.graph-header",
    this.#title,
    el("div.about", this.#figures, this.#tags),
    this.#siblings,
    this.#notices,
  );

  show({ summary, siblings, gone }) {
    const { records_lost: lost, truncated, tags } = summary;
    refill(this.#title, summary, () => title(summary));
    refill(this.#figures, summary, () => figures(summary));
    refill(this.#tags, tags, () => tagItems(summary));
    refill(this.#siblings, siblings, () => siblings.length > 0 && siblingLinks(siblings, tags));
    refill(this.#notices, [lost, truncated, gone], () => [
      gone && notice("This graph is gone from the server.", "What you see was loaded earlier."),
      lost > 0 && notice(`At least ${count(lost, "record")} lost.`, "Steps or values may be absent."),
      truncated && notice("Truncated.", "The trace reached the step cap, and later steps were left out."),
    ]);
  }
}

function title(summary) {
  const name = graphName(summary);
  return [
    el("a.up", { href: href(lastVisit.search) }, "Graphs"),
    el("h1", { title: name }, name),
    stateLabel(stateOf(summary, summary.closed)),
    flags(summary),
  ];
}

function figures(summary) {
  const { service, started_at: started, step_count: steps, closed } = summary;
  const took = graphDuration(summary);
  return [
    service && el("li", el("a", { href: href({ service }) }, service)),
    started && el("li", el("time", { datetime: started, title: started }, moment(started))),
    took !== null && el("li", duration(took)),
    el("li", count(steps, "step")),
    !closed && el("li", { title: "Loss is reported when a graph closes" }, "still open"),
  ];
}

function tagItems({ trace_id: id, tags }) {
  const trace = tags["otel.trace_id"];
  const tag = (name, ...value) => el("li", el("span.muted", name), " ", value);
  const identity = (name, value) => tag(name, el("code", value), copyButton(`${name} id`, value));
  return [
    Object.entries(tags).map(([name, value]) => !SHOWN_APART.includes(name) && tag(name, value)),
    trace && identity("trace", trace),
    trace !== id && identity("graph", id),
  ];
}

function siblingLinks(siblings, tags) {
  const link = (graph) => {
    const label = [graphName(graph), graph.service].filter(Boolean).join(" · ");
    return el("a", { href: href({ graph: graph.trace_id }) }, label);
  };
  return el(
    "nav.siblings",
    { "aria-label": "Other graphs of this trace" },
    el("span.muted", "Also in this trace"),
    siblings.slice(0, SIBLINGS_SHOWN).map(link),
    el("a", { href: href({ q: tags["otel.trace_id"] }) }, "List all"),
  );
}

const notice = (lead, rest) => el("p.notice", el("strong", lead), " ", rest);
