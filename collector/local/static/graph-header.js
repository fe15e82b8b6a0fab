// A graph's name, figures and tags, and what the reader should know before trusting it.

import { href, lastVisit } from "./address.js";
import { copyButton } from "./copying.js";
import { el, legible, refill } from "./dom.js";
import { count, duration, moment, number, tokens, zone } from "./format.js";
import { notices, whyKept } from "./graph-notices.js";
import { flags, graphDuration, graphName, graphState, lastHeard, stateLabel } from "./states.js";
import { hiddenRetries, ownTokens } from "./tree.js";

const SIBLINGS_SHOWN = 4;
const MODELS_SHOWN = 4;
const SHOWN_APART = /^(service\.name|otel\.trace_id|sampling\.(reason|rate|upstream_rate|partial))$/;

export class GraphHeader {
  #title = el("div.title");
  #figures = el("ul.facts");
  #tags = el("ul.facts");
  #usage = el("ul.facts");
  #sampling = el("p.muted");
  #siblings = el("div");
  #notices = el("div", { role: "status" });
  element = el(
    "header.graph-header",
    this.#title,
    el("div.about", this.#figures, this.#tags),
    this.#usage,
    this.#sampling,
    this.#siblings,
    this.#notices,
  );

  show(feed) {
    const { summary, siblings, tree, gone } = feed;
    const { tags } = summary;
    const version = [summary.revision, summary.step_count, tree.open, lastHeard(summary), gone];
    refill(this.#title, version, () => title(summary, tree));
    refill(this.#figures, version, () => figures(summary));
    refill(this.#tags, tags, () => tagItems(summary));
    refill(this.#usage, version, () => usage(tree));
    refill(this.#sampling, tags, () => whyKept(tags));
    refill(this.#siblings, siblings, () => siblings.length > 0 && siblingLinks(siblings, tags));
    refill(this.#notices, version, () => notices(feed));
  }
}

const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);

function title(summary, { rows }) {
  const name = graphName(summary);
  const hidden = sum(rows, hiddenRetries);
  return [
    el("a.up", { href: href(lastVisit.search) }, "Graphs"),
    el("h1", { title: legible(name) }, name),
    stateLabel(graphState(summary)),
    flags(summary),
    hidden > 0 && el("span.badge.retry", count(hidden, "hidden retry", "hidden retries")),
  ];
}

function figures(summary) {
  const { service, started_at: started, step_count: steps, closed } = summary;
  const took = graphDuration(summary);
  return [
    service && el("li", el("a", { href: href({ service }) }, service)),
    started &&
      el("li", el("time", { datetime: started, title: started }, moment(started), " ", zone(started))),
    took !== null && el("li", duration(took)),
    el("li", count(steps, "step")),
    !closed &&
      el("li", { title: "Loss is reported when a graph closes" }, `still open, ${lastHeard(summary)}`),
  ];
}

const tag = (name, ...value) => el("li", el("span.muted", name), " ", el("span", value));

function usage({ rows }) {
  const models = [...new Set(rows.map((row) => row.attempt?.model).filter(Boolean))];
  const calls = rows.filter((row) => row.attempt?.usage);
  const spent = (some) => ({
    input: sum(some, (row) => ownTokens(row).input),
    output: sum(some, (row) => ownTokens(row).output),
  });
  const wasted = calls.filter((row) => row.superseded);
  const more = models.length > MODELS_SHOWN && ` and ${number(models.length - MODELS_SHOWN)} more`;
  return [
    models.length > 0 &&
      tag(models.length > 1 ? "models" : "model", models.slice(0, MODELS_SHOWN).join(", "), more),
    calls.length > 0 && tag("tokens", tokens(spent(calls))),
    wasted.length > 0 && tag("of which wasted on retries", tokens(spent(wasted))),
  ];
}

function tagItems({ trace_id: id, tags }) {
  const trace = tags["otel.trace_id"];
  const identity = (name, value) => tag(name, el("code", value), copyButton(`${name} id`, value));
  const session = (value) => el("a", { href: href({ session_id: value }), title: "List its runs" }, value);
  const others = Object.entries(tags).filter(([name]) => !SHOWN_APART.test(name));
  return [
    others.map(([name, value]) => tag(name, name === "session.id" ? session(value) : value)),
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
