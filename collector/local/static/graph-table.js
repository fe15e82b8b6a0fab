// The list's table. A graph keeps its row and link, so that a refresh takes neither a click nor the focus.

import { href } from "./address.js";
import { button, el, fill, refill } from "./dom.js";
import { moment, number } from "./format.js";
import { flags, graphDuration, graphName, graphState, lastHeard, stateLabel } from "./states.js";

export class GraphTable {
  #rows = new Map();
  #head = el("tr");
  #body = el("tbody");
  element = el("table.graphs", { "aria-label": "Graphs" }, el("thead", this.#head), this.#body);

  /** `onSort` is given the address's `sort`. */
  constructor(onSort) {
    this.onSort = onSort;
  }

  get rows() {
    return this.#body.children;
  }

  show(graphs, sort = "") {
    refill(this.#head, sort, () => this.#headings(sort));
    const longest = Math.max(1, ...graphs.map((graph) => graph.elapsed_us ?? 0));
    this.#rows = new Map(graphs.map(({ trace_id: id }) => [id, this.#rows.get(id) ?? new Row(id)]));
    for (const graph of graphs) this.#rows.get(graph.trace_id).show(graph, longest);
    refill(this.#body, [...this.#rows.keys()], () => [...this.#rows.values()].map((row) => row.element));
  }

  #headings(sort) {
    const plain = (column, text) => el(`th.for-${column}`, { scope: "col" }, text);
    const sorting = (column, text, order) =>
      el(
        `th.for-${column}`,
        { scope: "col", "aria-sort": order === sort ? "descending" : null },
        button(text, () => this.onSort(order), { "data-key": `sort ${order}` }),
      );
    return [
      plain("status", "Status"),
      plain("name", "Name"),
      plain("service", "Service"),
      sorting("started", "Started", ""),
      plain("steps", "Steps"),
      sorting("duration", "Duration", "duration"),
    ];
  }
}

class Row {
  #flags = el("span.flags");
  #cells = Object.fromEntries(
    ["status", "name", "service", "started", "steps", "duration"].map((name) => [name, el(`td.for-${name}`)]),
  );
  element = el("tr", Object.values(this.#cells));

  constructor(id) {
    this.link = el("a", { href: href({ graph: id }) });
    fill(this.#cells.name, el("div", this.link, this.#flags));
  }

  show(graph, longest) {
    const [name, state, took] = [graphName(graph), graphState(graph), graphDuration(graph)];
    const heard = state === "silent" && lastHeard(graph);
    const { started_at: started } = graph;
    const cell = (column, build) => refill(this.#cells[column], [graph.revision, state], build);
    refill(this.link, name, () => name);
    refill(this.#flags, [graph.revision, heard], () => [heard && el("span.badge.loss", heard), flags(graph)]);
    cell("status", () => stateLabel(state));
    cell("service", () => graph.service);
    cell("started", () => started && el("time", { datetime: started }, moment(started)));
    cell("steps", () => number(graph.step_count));
    refill(this.#cells.duration, took, () => took && [took, el("span.meter")]);
    this.element.style.setProperty("--share", (graph.elapsed_us ?? 0) / longest);
  }
}
