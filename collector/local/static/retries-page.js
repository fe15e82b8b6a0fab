// What retries cost over a time range: of all operations, or of the one that the address names.

import { go, href } from "./address.js";
import { get } from "./api.js";
import { announce, el, emptyState, fill, notice, refill } from "./dom.js";
import { count, duration, number } from "./format.js";
import { shortcuts } from "./keys.js";
import { poll } from "./polling.js";
import { RetriesChart } from "./retries-chart.js";
import { findingList, graphTable, operationTable } from "./retries-lists.js";
import { TimeRange, moments } from "./time-range.js";

const REFRESH_MS = 5000;
const COUNTING_REFRESH_MS = 1000;

export class RetriesPage {
  #place = {};
  #asking = null;
  #range = new TimeRange();
  #title = el("h1");
  #notices = el("div", { role: "status" });
  #figures = el("dl.retry-figures");
  #chart = new RetriesChart((change) => href({ ...this.#place, ...change }));
  #lists = el("div.retry-lists");
  #results = el("div", el("p.loading", "Loading the report…"));
  #scroller = el("div.list-page.retries-page");

  constructor(container, signal) {
    this.signal = signal;
    const form = el("form.filters", { onsubmit: (event) => event.preventDefault() }, this.#range.element);
    form.addEventListener("input", ({ target }) => {
      go(href({ ...this.#place, ...this.#range.value }), { replace: target.matches("input") });
    });
    const column = el("div.column", el("header", this.#title, form), this.#notices, this.#results);
    fill(container, fill(this.#scroller, column));
    const [down, up] = [() => this.#moveFocus(1), () => this.#moveFocus(-1)];
    shortcuts(signal, { j: down, k: up, u: () => go(href(this.#overview)) });
  }

  get #overview() {
    return { ...this.#place, service: null, operation: null };
  }

  show({ page, since, until, service, operation: name, chart }) {
    if (name !== this.#place.operation) this.#scroller.scrollTop = 0;
    this.#place = { page, since, until, service, operation: name, chart };
    const operation = name ? { service: service || null, name } : null;
    this.#range.show(this.#place);
    this.#showTitle(operation);
    this.#asking?.abort();
    this.#asking = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#asking.signal]);
    let isNew = true;
    poll(signal, async () => {
      const report = await ask(moments(this.#place), operation, signal).catch(badRange);
      this.#draw(report, operation, isNew);
      isNew = false;
      return report.uncounted ? COUNTING_REFRESH_MS : REFRESH_MS;
    });
  }

  #showTitle(operation) {
    const { service, name } = operation ?? {};
    const up = el("a", { href: href(this.#overview) }, "Retries");
    fill(this.#title, operation ? [up, " / ", el("bdi", name), " ", el("bdi.muted", service)] : "Retries");
    document.title = `${this.#title.textContent} · otel-bridge`;
  }

  #draw(report, operation, isNew) {
    const { counts, refusal, estimated, uncounted } = report;
    refill(this.#notices, [estimated, uncounted], () => notices(report));
    const hasRetries = Boolean(counts?.retried || counts?.wasted_tokens);
    refill(this.#results, hasRetries || [counts, refusal, this.#place], () =>
      hasRetries ? [this.#figures, this.#chart.element, this.#lists] : this.#nothing(report),
    );
    if (!hasRetries) return;
    const graphs = operation ? null : report.graphs;
    refill(this.#figures, [counts, graphs], () => figures(counts, graphs));
    this.#chart.show(report.series, counts, this.#place);
    // Rows must not change places under the pointer.
    if (isNew || !this.#lists.matches(":hover")) {
      const { findings, operations, traces } = report;
      refill(this.#lists, [findings, traces ?? operations, this.#place], () => [
        findingList(findings, this.#lists.querySelector("details")?.open),
        traces ? graphTable(traces) : operationTable(operations, this.#place),
      ]);
    }
    if (isNew) announce(`${count(counts.retried, "step")} retried`);
  }

  #nothing({ counts, refusal }) {
    const { since, until } = this.#place;
    const seen = counts?.steps ? `Of ${count(counts.steps, "step")}, none was retried.` : "No step has ended.";
    const everything = href({ ...this.#place, since: null, until: null });
    return emptyState(
      since || until ? "No retries in this time range" : "No retries",
      el("p", refusal ?? seen),
      (since || until) && el("a", { href: everything }, "Look at any time"),
    );
  }

  #moveFocus(by) {
    const links = [...this.#lists.querySelectorAll("tbody a")];
    links[links.indexOf(document.activeElement) + by]?.focus();
  }
}

/** The report, with `counts` for what the page is about. An operation brings its own series and graphs. */
async function ask(range, operation, signal) {
  const named = operation && { ...range, service: operation.service ?? "", name: operation.name };
  const [report, own] = await Promise.all([
    get(["retries"], range, signal),
    named && get(["retries", "operation"], named, signal),
  ]);
  if (!operation) return { ...report, counts: report.totals };
  const isIt = ({ service, name }) => service === operation.service && name === operation.name;
  const findings = report.findings.filter((finding) => (finding.layers ?? [finding]).some(isIt));
  return { ...report, ...own, findings, counts: report.operations.find(isIt) };
}

// Only an edited address is refused, and asking again would not help.
function badRange(error) {
  if (error.status !== 400) throw error;
  return { refusal: error.message };
}

function notices({ estimated, uncounted }) {
  const weighing = "A graph that sampling kept by chance counts for those it dropped.";
  return [
    uncounted > 0 && notice("Still counting.", `The figures leave out ${count(uncounted, "graph")} so far.`),
    estimated && notice("These figures are estimates.", weighing),
  ];
}

function figures(counts, graphs) {
  const figure = (label, value, note) => el("div", el("dt", label), el("dd", value), el("dd.muted", note));
  const tokens = counts.input_tokens + counts.output_tokens;
  const steps = `of ${count(counts.steps, "step")}${graphs ? ` in ${count(graphs, "graph")}` : ""}`;
  const attempts = `${number(counts.failed_attempts)} of ${count(counts.attempts, "attempt")} failed`;
  return [
    figure("Retried", number(counts.retried), steps),
    figure("Recovered", number(counts.recovered), "the last attempt was ok"),
    figure("Gave up", number(counts.gave_up), "the last attempt failed"),
    figure("Time wasted", duration(counts.wasted_us), attempts),
    tokens > 0 && figure("Tokens wasted", number(counts.wasted_tokens), `of ${count(tokens, "token")}`),
  ];
}
