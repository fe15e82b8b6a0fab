// One graph: ties its feed, waterfall and details to each other and to the address.

import * as address from "./address.js";
import { Detail } from "./detail.js";
import { el, emptyState, fill, legible, notice, refill } from "./dom.js";
import { GraphFeed } from "./graph-feed.js";
import { GraphHeader } from "./graph-header.js";
import { GraphToolbar } from "./graph-toolbar.js";
import { shortcuts } from "./keys.js";
import { poll } from "./polling.js";
import { splitter } from "./splitter.js";
import { graphName } from "./states.js";
import { workOf } from "./tree.js";
import { Waterfall } from "./waterfall.js";

const OPEN_REFRESH_MS = 1000;
// Steps may follow a close.
const CLOSED_REFRESH_MS = 3000;
// A held arrow key should not fetch every row's slots, nor flood the history.
const REST_MS = 90;

export class GraphPage {
  #header = new GraphHeader();
  #notFound = el("div.not-found", { role: "status" });
  #place = {};
  #awaitingRow = true;
  #resting = null;

  constructor(container, signal, id) {
    this.container = container;
    this.feed = new GraphFeed(id, signal);
    this.waterfall = new Waterfall(signal, {
      onChoose: (row, how) => this.#chosen(row, how),
      onEnter: () => {
        this.#chosen(this.waterfall.selected, "jump");
        this.detail.focus();
      },
    });
    this.toolbar = new GraphToolbar(this.waterfall, () => this.#settleSoon());
    this.detail = new Detail(this.feed, () => this.#leaveDetail());
    const steps = el(
      "section.steps",
      { "aria-label": "Waterfall" },
      this.#notFound,
      this.toolbar.element,
      this.waterfall.element,
    );
    this.panes = el("div.panes", steps);
    this.panes.append(splitter(this.panes), this.detail.element);
    this.element = el("div.graph-page", this.#header.element, this.panes);
    this.absence = absence(id);

    fill(container, el("p.loading", "Loading the graph…"));
    signal.addEventListener("abort", () => clearTimeout(this.#resting));
    shortcuts(signal, { u: () => address.go(address.href(address.lastVisit.search)) });
    poll(signal, () => this.#refresh());
  }

  show(place) {
    clearTimeout(this.#resting);
    this.#resting = null;
    this.#place = place;
    this.#awaitingRow = true;
    this.toolbar.setFind(place.find ?? "");
    this.panes.classList.toggle("detailed", Boolean(place.step || place.work));
    if (this.feed.tree) this.#draw();
  }

  async #refresh() {
    const { feed } = this;
    await feed.refresh();
    if (!feed.summary) {
      document.title = "No such graph · otel-bridge";
      if (!this.absence.isConnected) fill(this.container, this.absence);
      return CLOSED_REFRESH_MS;
    }
    if (!this.element.isConnected) this.#mount();
    this.#draw();
    await Promise.all([feed.refreshSiblings(), feed.refreshCost()]);
    this.#header.show(feed);
    return feed.summary.closed ? CLOSED_REFRESH_MS : OPEN_REFRESH_MS;
  }

  #mount() {
    fill(this.container, this.element);
    this.waterfall.focus();
    shortcuts(this.feed.signal, {
      ...this.toolbar.keys,
      j: () => this.waterfall.move(1),
      k: () => this.waterfall.move(-1),
      Escape: () => this.#leaveDetail(),
    });
  }

  #draw() {
    const { feed, waterfall } = this;
    document.title = `${legible(graphName(feed.summary))} · otel-bridge`;
    this.#header.show(feed);
    waterfall.show(feed.tree, feed.now);
    if (this.#awaitingRow) this.#seekRow();
    this.toolbar.update();
    if (this.#resting === null) this.detail.show(waterfall.selected);
  }

  /** Selects the row that the address names. Until that arrives, says so and selects the nearest. */
  #seekRow() {
    const { step, attempt, work } = this.#place;
    const { tree } = this.feed;
    const nearest = work ? tree.rows.find((row) => workOf(row) === work) : tree.find(step, attempt);
    const isExact = nearest && (!attempt || String(nearest.attempt?.attempt) === attempt);
    const absent = (step || work) && !isExact ? (nearest ? "attempt" : "step") : null;
    const row = nearest ?? tree.rows[0];
    if (!absent || row !== this.waterfall.selected) this.waterfall.select(row, "jump");
    if (!absent && (step || work)) this.panes.scrollIntoView({ block: "nearest" });
    this.#await(absent);
  }

  #await(absent) {
    this.#awaitingRow = absent !== null;
    const rest = "The link may be wrong, or its record may be lost or still on its way.";
    refill(
      this.#notFound,
      absent,
      () => absent && notice(`The linked ${absent} is not in this graph.`, rest),
    );
  }

  /** A "move" rewrites the history's entry, and a "jump" or a "click" adds one. */
  #chosen(row, how) {
    if (!row) return;
    if (how !== "move" && this.#resting !== null) this.#record(true);
    this.#place = { step: row.path, attempt: row.attempt?.attempt };
    this.#await(null);
    this.toolbar.update();
    if (how === "move") return this.#settleSoon();
    this.panes.classList.add("detailed");
    this.#settle(false);
    this.waterfall.select(row, how);
    this.panes.scrollIntoView({ block: "nearest" });
  }

  #settleSoon() {
    clearTimeout(this.#resting);
    this.#resting = setTimeout(() => this.#settle(true), REST_MS);
  }

  #settle(replace) {
    clearTimeout(this.#resting);
    this.#resting = null;
    this.#record(replace);
    this.detail.show(this.waterfall.selected);
  }

  #record(replace) {
    const { step, attempt } = this.#place;
    address.record({ graph: this.feed.id, step, attempt, find: this.toolbar.field.value }, { replace });
  }

  #leaveDetail() {
    this.panes.classList.remove("detailed");
    this.waterfall.focus();
  }
}

function absence(id) {
  return emptyState(
    "This graph is not here",
    el("p", "Retention may have removed it, or it may not have arrived yet. It will appear here if it does."),
    el("p", el("a", { href: address.href({ q: id }) }, "Look for a trace with this id")),
    el("p", el("a", { href: address.href({}) }, "See all graphs")),
  );
}
