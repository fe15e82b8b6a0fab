// A graph's name, figures and tags, and what the reader should know before trusting it.

import { href, lastVisit } from "./address.js";
import { copyButton } from "./copying.js";
import { el, legible, refill } from "./dom.js";
import { count, dollars, moment, number, tokens, zone } from "./format.js";
import { lossOf } from "./graph-loss.js";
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
    const { summary, siblings, tree, gone, cost } = feed;
    const { tags } = summary;
    const version = [summary.revision, summary.step_count, tree.open, lastHeard(summary), gone];
    refill(this.#title, version, () => title(summary, tree));
    refill(this.#figures, [version, summary.elapsed_us], () => figures(summary));
    refill(this.#tags, tags, () => tagItems(summary));
    refill(this.#usage, [version, cost], () => usage(tree, cost));
    refill(this.#sampling, tags, () => whyKept(tags));
    refill(this.#siblings, siblings, () => siblings.length > 0 && siblingLinks(siblings, tags));
    refill(this.#notices, version, () => notices(feed));
  }
}

const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);

function title(summary, tree) {
  const name = graphName(summary);
  const hidden = sum(tree.rows, hiddenRetries);
  return [
    el("a.up", { href: href(lastVisit.search) }, lastVisit.label),
    el("h1", { title: legible(name) }, name),
    stateLabel(graphState(summary)),
    flags({ ...summary, records_lost: lossOf(summary, tree).lost }),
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
    took !== null && el("li", took),
    el("li", count(steps, "step")),
    !closed &&
      el("li", { title: "Loss is reported when a graph closes" }, `still open, ${lastHeard(summary)}`),
  ];
}

const tag = (name, ...value) => el("li", el("span.muted", name), " ", el("span", value));

function usage({ rows }, cost) {
  const models = [...new Set(rows.map((row) => row.attempt?.model).filter(Boolean))];
  const calls = rows.filter((row) => row.attempt?.usage);
  const [input, output] = ["input", "output"].map((side) => sum(calls, (row) => ownTokens(row)[side]));
  return [
    models.length > 0 && tag(models.length > 1 ? "models" : "model", someOf(models)),
    calls.length > 0 && tag("tokens", tokens({ input, output })),
    cost && spending(cost),
  ];
}

function someOf(models) {
  const more = models.length > MODELS_SHOWN ? ` and ${number(models.length - MODELS_SHOWN)} more` : "";
  return models.slice(0, MODELS_SHOWN).join(", ") + more;
}

/** Tokens with no price are not free, so beside them an amount is only the least that it can be. */
function spending({ cost_usd: spent, wasted_usd: wasted, wasted_tokens: inVain, ...cost }) {
  const isWhole = cost.unpriced_tokens === 0;
  const amount = (usd) => (isWhole ? dollars(usd) : usd > 0 && `at least ${dollars(usd)}`);
  const unpriced = cost.unpriced_models.map((model) => model || "an unnamed model");
  const waste = [count(inVain, "token"), amount(wasted)].filter(Boolean);
  return [
    tag("cost", amount(spent) || "not known"),
    inVain > 0 && tag("wasted on retries", waste.join(", ")),
    !isWhole && tag("no price for", `${someOf(unpriced)} (${count(cost.unpriced_tokens, "token")})`),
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
