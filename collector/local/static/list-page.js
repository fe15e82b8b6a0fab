// The list of graphs.

import { href, lastVisit } from "./address.js";
import { get } from "./api.js";
import { announce, el, emptyState, fill, refill, setText } from "./dom.js";
import { count, duration, moment, number } from "./format.js";
import { shortcuts } from "./keys.js";
import { poll } from "./polling.js";
import { FILTERS, SearchForm } from "./search-form.js";
import { findGraphs } from "./search.js";
import { flags, graphDuration, graphName, stateLabel, stateOf } from "./states.js";
import { Welcome, waiting } from "./welcome.js";

const REFRESH_MS = 2000;
const COLUMNS = ["Status", "Name", "Service", "Started", "Steps", "Duration"];

export class ListPage {
  #search = null;
  #results = el("div.results");
  #backlog = el("p.muted");
  #welcome = new Welcome();

  constructor(container, signal) {
    this.signal = signal;
    this.form = new SearchForm(signal);
    document.title = "Graphs · otel-bridge";
    const heading = el("header", el("h1", "Graphs"), this.#backlog);
    fill(container, el("div.list-page", el("div.column", heading, this.form.element, this.#results)));
    const [down, up] = [() => this.#moveFocus(1), () => this.#moveFocus(-1)];
    shortcuts(signal, { "/": () => this.form.text.select(), j: down, ArrowDown: down, k: up, ArrowUp: up });
    this.form.text.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown") return;
      event.preventDefault();
      down();
    });
  }

  show(place) {
    const given = [...FILTERS, "cursor"].filter((name) => place[name]);
    const search = (lastVisit.search = Object.fromEntries(given.map((name) => [name, place[name]])));
    this.form.show(search);
    this.#search?.abort();
    this.#search = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#search.signal]);
    let first = true;
    poll(signal, async () => {
      const [page, { services }, { collector }] = await Promise.all([
        findGraphs(search, signal).catch(badSearch),
        get(["services"], {}, signal),
        get(["status"], {}, signal),
      ]);
      this.form.offerServices(services);
      this.#showResults(search, page, collector);
      if (first) this.#arrive(page);
      first = false;
      return REFRESH_MS;
    });
  }

  #showResults(search, page, collector) {
    const unused = !page.traces.length && !Object.keys(search).length;
    this.form.element.hidden = unused;
    setText(this.#backlog, unused ? "" : waiting(collector));
    if (unused) this.#welcome.show(collector);
    refill(this.#results, [search, page], () => {
      if (unused) return this.#welcome.element;
      return page.traces.length ? [table(page.traces), pager(search, page)] : nothingFound(page.refusal);
    });
  }

  #arrive(page) {
    announce(`${count(page.traces.length, "graph")}${page.next ? ", and more" : ""}`);
    const visited = this.#links().find((link) => link.dataset.graph === lastVisit.graph);
    lastVisit.graph = null;
    if (visited) visited.focus();
    else this.#results.closest(".list-page").scrollTop = 0;
  }

  #links() {
    return [...this.#results.querySelectorAll("a[data-graph]")];
  }

  #moveFocus(by) {
    const links = this.#links();
    const next = links.indexOf(document.activeElement) + by;
    (next < 0 ? this.form.text : links[next])?.focus();
  }
}

// Only an edited address is refused, and asking again would not help.
function badSearch(error) {
  if (error.status !== 400) throw error;
  return { traces: [], next: null, refusal: error.message };
}

function nothingFound(refusal) {
  const advice = refusal ?? "A name matches any part of the root step's name. A trace id must be whole.";
  return emptyState("No graph matches", el("p", advice), el("a", { href: href({}) }, "Clear the search"));
}

function table(graphs) {
  const longest = Math.max(1, ...graphs.map((graph) => graphDuration(graph) ?? 0));
  const headings = COLUMNS.map((name) => el(`th.for-${name.toLowerCase()}`, { scope: "col" }, name));
  return el(
    "table.graphs",
    { "aria-label": "Graphs, latest first" },
    el("thead", el("tr", headings)),
    el(
      "tbody",
      graphs.map((graph) => row(graph, longest)),
    ),
  );
}

function row(graph, longest) {
  const { trace_id: id, started_at: started } = graph;
  const took = graphDuration(graph);
  const name = graphName(graph);
  const link = el("a", { href: href({ graph: id }), "data-graph": id, title: name }, name);
  const meter = el("span.meter");
  meter.style.setProperty("--share", (took ?? 0) / longest);
  return el(
    "tr",
    el("td.for-status", stateLabel(stateOf(graph, graph.closed))),
    el("td.for-name", el("div", link, flags(graph))),
    el("td.for-service", graph.service),
    el("td.for-started", started && el("time", { datetime: started }, moment(started))),
    el("td.for-steps", number(graph.step_count)),
    el("td.for-duration", took !== null && [duration(took), meter]),
  );
}

function pager(search, page) {
  return el(
    "nav.pager",
    { "aria-label": "Pages" },
    el("span.muted", count(page.traces.length, "graph")),
    search.cursor && el("a", { href: href({ ...search, cursor: null }) }, "Latest"),
    page.next && el("a", { href: href({ ...search, cursor: page.next }) }, "Older"),
  );
}
