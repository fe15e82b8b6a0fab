// One graph, kept up to date by asking for what has changed.

import { get, nullIfAbsent } from "./api.js";
import { openState } from "./states.js";
import { Tree } from "./tree.js";

const SIBLINGS_REFRESH_MS = 5000;
// The server reads a whole graph to cost it, so it rests this many times as long as that took.
const COST_REST = 10;
const DAY_US = 86_400e6;

export class GraphFeed {
  summary = null;
  tree = null;
  gone = false;
  /** The summaries of the other graphs of the same OpenTelemetry trace. */
  siblings = [];
  /** The report's totals for this graph, once it is known to have model calls. */
  cost = null;
  #costedTree = null;
  #costDueAt = 0;
  #steps = new Map();
  #siblingsAt = -Infinity;

  constructor(id, signal) {
    this.id = id;
    this.signal = signal;
  }

  async refresh() {
    const since = this.gone ? 0 : (this.summary?.revision ?? 0);
    await this.#read(since);
    // A graph that was removed and sent again does not continue the one that we hold.
    if (!this.gone && (this.summary.revision < since || this.summary.step_count !== this.#steps.size)) {
      await this.#read(0);
    }
  }

  async #read(since) {
    const reply = await get(["traces", this.id], { since }, this.signal).catch(nullIfAbsent);
    this.gone = reply === null;
    if (this.gone) return;
    const { steps, ...summary } = reply;
    if (!since) this.#steps.clear();
    for (const step of steps) this.#steps.set(step.path, step);
    const open = openState(summary);
    if (!since || steps.length || open !== this.tree.open || summary.service !== this.summary.service) {
      this.tree = new Tree(this.#steps, open, summary.service);
    }
    this.summary = summary;
  }

  async refreshSiblings() {
    const trace = this.summary.tags["otel.trace_id"];
    if (!trace || performance.now() - this.#siblingsAt < SIBLINGS_REFRESH_MS) return;
    const { traces } = await get(["traces"], { otel_trace_id: trace }, this.signal);
    this.siblings = traces.filter((graph) => graph.trace_id !== this.summary.trace_id).reverse();
    this.#siblingsAt = performance.now();
  }

  async refreshCost() {
    const { tree } = this;
    if (tree === this.#costedTree || performance.now() < this.#costDueAt) return;
    const began = performance.now();
    const hasCalls = tree.rows.some((row) => row.attempt?.usage);
    this.cost = hasCalls ? await get(["traces", this.id, "cost"], {}, this.signal).catch(nullIfAbsent) : null;
    this.#costedTree = tree;
    this.#costDueAt = performance.now() + COST_REST * (performance.now() - began);
  }

  slotsRoute({ path, attempt }) {
    return ["traces", this.id, "steps", path, "attempts", attempt.attempt, "slots"];
  }

  /** How far running steps have got. The clock says nothing of an old import, so then it is not used. */
  get now() {
    const elapsed = (Date.now() - Date.parse(this.summary.started_at)) * 1000;
    const live = this.tree.running && !this.gone && elapsed > this.tree.end;
    return live && elapsed - this.tree.end < DAY_US ? elapsed : null;
  }
}
