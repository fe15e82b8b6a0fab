// The list of graphs.

import { go, href, settleFocus } from "./address.js";
import { get, refusalOf } from "./api.js";
import { announce, button, el, emptyState, fill, refill, setText } from "./dom.js";
import { evictionNotice } from "./evictions.js";
import { count } from "./format.js";
import { GraphTable } from "./graph-table.js";
import { rowKeys, shortcuts } from "./keys.js";
import { Results } from "./polling.js";
import { FIELDS, SearchForm } from "./search-form.js";
import { findGraphs, summaryOf } from "./search.js";
import { reversedRange } from "./time-range.js";
import { Totals } from "./totals.js";
import { Welcome, waiting } from "./welcome.js";

const REFRESH_MS = 2000;

export class ListPage {
  #search = {};
  #drawnCursor = null;
  #shown = null;
  #latest = null;
  // For each cursor, the graphs of the page before. One whose start arrives late can move on to the next.
  #passed = new Map();
  #table = new GraphTable((sort) => go(href({ ...this.#search, sort, cursor: null })));
  #totals = new Totals();
  #welcome = new Welcome();
  #overruled = el("p.muted");
  #pager = el("nav.pager", { "aria-label": "Pages" });
  #title = el("h1", { tabindex: -1 }, "Graphs");
  #backlog = el("p.muted");
  #evicted = el("div");
  #catchUp = button("", () => this.#showLatest(), { class: "primary", hidden: "" });
  #scroller = el("div.list-page");

  constructor(container, signal) {
    this.results = new Results(signal);
    this.form = new SearchForm(signal);
    document.title = "Graphs · otel-bridge";
    const heading = el("header", this.#title, this.#backlog, this.#catchUp);
    fill(container, fill(this.#scroller, el("div.column", heading, this.form.element, this.results.element)));
    const moves = rowKeys(() => this.#table.rows, this.form.text);
    shortcuts(signal, { ...moves, "/": () => this.form.text.select() });
    this.form.text.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown") return;
      event.preventDefault();
      moves.ArrowDown();
    });
  }

  show(place) {
    const given = [...FIELDS, "cursor"].filter((name) => place[name]);
    const search = Object.fromEntries(given.map((name) => [name, place[name]]));
    if (!search.cursor) this.#passed.clear();
    else if (search.cursor === this.#shown?.next) this.#passed.set(search.cursor, byId(this.#shown));
    this.#search = search;
    this.form.show(search);
    this.results.follow(async (signal, isNew) => {
      const [page, { services }, { collector, evicted }] = await Promise.all([
        findGraphs(search, signal).catch(noPage),
        get(["services"], {}, signal),
        get(["status"], {}, signal),
      ]);
      const displaced = isNew ? [] : await this.#displaced(page, signal);
      this.form.offerServices(services);
      this.#receive(page, collector);
      refill(this.#evicted, evicted, () => evictionNotice(evicted));
      const holds = !isNew && this.#isBeingRead;
      this.#draw(holds ? inPlace(this.#shown, [...page.traces, ...displaced]) : this.#latest);
      if (isNew) this.#arrive();
      await this.#totals.refresh(page.filters, isNew, signal);
      return REFRESH_MS;
    });
  }

  #receive(page, collector) {
    const passed = this.#passed.get(this.#search.cursor);
    this.#latest = { ...page, traces: page.traces.filter((graph) => !passed?.has(graph.trace_id)) };
    const unused = !page.traces.length && !Object.keys(this.#search).length;
    this.form.element.hidden = unused;
    setText(this.#backlog, unused ? "" : waiting(collector));
    if (unused) this.#welcome.show(collector);
  }

  /** Fresh summaries of the running graphs that are still shown, though newer ones have filled the page. */
  async #displaced(page, signal) {
    const listed = byId(page);
    const running = this.#shown.traces.filter(
      (graph) => graph.in_flight && !graph.closed && !listed.has(graph.trace_id),
    );
    return (await Promise.all(running.map((graph) => summaryOf(graph.trace_id, signal)))).filter(Boolean);
  }

  get #isBeingRead() {
    const engaged =
      this.results.element.matches(":hover, :has(:focus-visible)") || this.#scroller.scrollTop > 0;
    return engaged && this.#shown.traces.length > 0 && this.#latest.traces.length > 0;
  }

  #draw(page) {
    const search = this.#search;
    this.#shown = page;
    const shown = byId(page);
    const unseen = this.#latest.traces.filter((graph) => !shown.has(graph.trace_id)).length;
    const orMore = unseen === this.#latest.traces.length && this.#latest.next ? " or more" : "";
    this.#catchUp.hidden = !unseen;
    setText(this.#catchUp, `Show ${count(unseen, "new graph")}${orMore}`);
    const hasFilters = Object.keys(search).some((name) => !["q", "sort", "cursor"].includes(name));
    setText(
      this.#overruled,
      page.byId && hasFilters ? "Found by id, so the other filters do not apply." : "",
    );
    this.#table.show(page.traces, search.sort);
    refill(this.#pager, [search, page.traces.length, page.next], () => pageLinks(search, page));
    const unused = this.form.element.hidden;
    this.results.show([unused, page.traces.length > 0 || search, page.refusal], () => {
      if (unused) return this.#welcome.element;
      if (!page.traces.length) return [this.#evicted, nothingFound(search, page.refusal)];
      return [this.#evicted, this.#overruled, this.#totals.element, this.#table.element, this.#pager];
    });
  }

  #showLatest() {
    this.#draw(this.#latest);
    this.#scroller.scrollTop = 0;
    this.form.text.focus();
  }

  #arrive() {
    announce(`${count(this.#shown.traces.length, "graph")}${this.#shown.next ? ", and more" : ""}`);
    const { cursor = "" } = this.#search;
    const startsOver =
      cursor !== (this.#drawnCursor ?? cursor) && !this.form.element.matches(":focus-within");
    this.#drawnCursor = cursor;
    this.#scroller.scrollTop = 0;
    settleFocus(this.results.element.querySelector("tbody a") ?? this.#title, { startsOver });
  }
}

const byId = (page) => new Map(page.traces.map((graph) => [graph.trace_id, graph]));

/** The rows that are shown, in their order and with their way on, but with the latest figures. */
function inPlace(shown, traces) {
  const fresh = byId({ traces });
  return { ...shown, traces: shown.traces.map((graph) => fresh.get(graph.trace_id) ?? graph) };
}

const noPage = (error) => ({ traces: [], next: null, filters: null, ...refusalOf(error) });

function nothingFound(search, refusal) {
  const advice = "A name matches any part of the root step's name. A trace id or session id must be whole.";
  const [title, text] = reversedRange(search) ?? ["No graph matches", refusal ?? (search.q && advice)];
  return emptyState(title, text && el("p", text), el("a", { href: href({}) }, "Clear the search"));
}

function pageLinks(search, page) {
  const [first, next] = search.sort === "duration" ? ["Longest", "Shorter"] : ["Latest", "Older"];
  return [
    el("span.muted", `${count(page.traces.length, "graph")} on this page`),
    search.cursor && el("a", { href: href({ ...search, cursor: null }) }, first),
    page.next && el("a", { href: href({ ...search, cursor: page.next }) }, next),
  ];
}
