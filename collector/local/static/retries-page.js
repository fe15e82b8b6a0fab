// What retries cost over a time range: of all operations, or of the one that the address names.

import { go, href, settleFocus } from "./address.js";
import { get, refusalOf } from "./api.js";
import { announce, el, emptyState, fill, refill } from "./dom.js";
import { evictionNotice } from "./evictions.js";
import { count } from "./format.js";
import { rowKeys, shortcuts } from "./keys.js";
import { Results } from "./polling.js";
import { RetriesChart } from "./retries-chart.js";
import { WASTE, caveats, figures, hasRetries } from "./retries-figures.js";
import { MOST_GRAPHS, findingList, graphTable, operationTable } from "./retries-lists.js";
import { TimeRange, moments, reversedRange } from "./time-range.js";

const REFRESH_MS = 5000;
const COUNTING_REFRESH_MS = 1000;

export class RetriesPage {
  #place = {};
  #drawnOperation;
  #range = new TimeRange();
  #order = el(
    "select",
    { "aria-label": "Rank by" },
    [...WASTE].map(([value, { label }]) => el("option", { value }, `By ${label.toLowerCase()}`)),
  );
  #title = el("h1", { tabindex: -1 });
  #notices = el("div", { role: "status" });
  #figures = el("dl.retry-figures");
  #chart = new RetriesChart((change) => href({ ...this.#place, ...change }));
  #lists = el("div.retry-lists");
  #scroller = el("div.list-page.retries-page");

  constructor(container, signal) {
    this.results = new Results(signal);
    const form = el(
      "form.filters",
      { onsubmit: (event) => event.preventDefault() },
      this.#order,
      this.#range.element,
    );
    form.addEventListener("input", ({ target }) => {
      const place = { ...this.#place, ...this.#range.value, sort: this.#order.value };
      go(href(place), { replace: target.matches("input") });
    });
    const column = el("div.column", el("header", this.#title, form), this.results.element);
    fill(container, fill(this.#scroller, column));
    const rows = () => this.#lists.querySelectorAll("tbody tr, .findings li, summary");
    shortcuts(signal, { ...rowKeys(rows, this.#title), u: () => go(href(this.#overview)) });
  }

  get #overview() {
    return { ...this.#place, service: null, operation: null };
  }

  show({ page, since, until, service, operation: name, chart, sort }) {
    const place = { page, since, until, service, operation: name, chart, sort: WASTE.has(sort) ? sort : "" };
    const operation = name ? { service: service || null, name } : null;
    this.#place = place;
    this.#range.show(place);
    this.#order.value = place.sort;
    this.#showTitle(operation);
    this.results.follow(async (signal, isNew) => {
      const report = await ask(place, operation, signal).catch(refusalOf);
      this.#draw(report, operation, isNew);
      if (isNew) this.#arrive(report);
      return report.uncounted ? COUNTING_REFRESH_MS : REFRESH_MS;
    });
  }

  #showTitle(operation) {
    const { service, name } = operation ?? {};
    const up = el("a", { href: href(this.#overview) }, "Retries");
    refill(this.#title, this.#place, () =>
      operation ? [up, " / ", el("bdi", name), " ", el("bdi.muted", service)] : "Retries",
    );
    document.title = `${this.#title.textContent} · otel-bridge`;
  }

  #draw(report, operation, isNew) {
    const { counts, evicted, estimated, uncounted, refusal, absence } = report;
    refill(
      this.#notices,
      [estimated, uncounted, evicted, counts?.unpriced_tokens, report.unpriced_models],
      () => [caveats(report), evicted && evictionNotice(evicted)],
    );
    if (!counts || !hasRetries(counts)) {
      const facts = [counts, refusal, absence, uncounted > 0, this.#place];
      return this.results.show(facts, () => [this.#notices, nothing(report, this.#place)]);
    }
    this.results.show(true, () => [this.#notices, this.#figures, this.#chart.element, this.#lists]);
    const graphs = operation ? null : report.graphs;
    refill(this.#figures, [counts, graphs], () => figures(counts, graphs));
    this.#chart.show(report.series, this.#place);
    // Rows must not change places under the pointer.
    if (isNew || !this.#lists.matches(":hover")) {
      const { findings, operations, traces } = report;
      refill(this.#lists, [findings, traces ?? operations, this.#place], () => [
        findingList(findings, this.#lists.querySelector("details")?.open),
        traces ? graphTable(traces, counts, this.#place) : operationTable(operations, this.#place),
      ]);
    }
  }

  #arrive({ counts }) {
    const named = JSON.stringify([this.#place.service, this.#place.operation]);
    const startsOver = named !== (this.#drawnOperation ?? named);
    this.#drawnOperation = named;
    if (startsOver) this.#scroller.scrollTop = 0;
    settleFocus(this.#title, { startsOver });
    if (counts?.retried) announce(`${count(counts.retried, "step")} retried`);
  }
}

/** The report, with `counts` for what the page is about. An operation brings its own series and graphs. */
async function ask(place, operation, signal) {
  const query = { ...moments(place), sort: place.sort };
  const named = operation && {
    service: operation.service ?? "",
    name: operation.name,
    limit: MOST_GRAPHS + 1,
  };
  const [report, own, { evicted }] = await Promise.all([
    get(["retries"], query, signal),
    named && get(["retries", "operation"], { ...query, ...named }, signal),
    get(["status"], {}, signal),
  ]);
  const isIt = ({ service, name }) =>
    !operation || (service === operation.service && name === operation.name);
  const findings = report.findings.filter((finding) => (finding.layers ?? [finding]).some(isIt));
  const counts = operation ? report.operations.find(isIt) : report.totals;
  const absence = counts?.steps ? null : await whyNoSteps(operation, isIt, signal);
  return { ...report, ...own, findings, counts, evicted, absence };
}

/** As a title and a sentence, or null if there are steps at other times. */
async function whyNoSteps(operation, isIt, signal) {
  const [{ operations }, { traces }] = await Promise.all([
    get(["retries"], {}, signal),
    get(["traces"], { limit: 1 }, signal),
  ]);
  if (operations.some(isIt)) return null;
  if (!traces.length) return ["No graphs yet", "The Graphs page says how to send some."];
  if (operation) return ["No such operation", "No graph on this server has a step of this name and service."];
  return ["No step has ended yet", "A step is counted when it ends."];
}

function nothing({ counts, refusal, absence, uncounted }, place) {
  const isRanged = Boolean(place.since || place.until);
  const anyTime =
    isRanged && el("a", { href: href({ ...place, since: null, until: null }) }, "Look at any time");
  const say = (title, text, link = anyTime) => emptyState(title, el("p", text), link);
  if (refusal) return say("This address is not valid", refusal);
  if (reversedRange(place)) return say(...reversedRange(place));
  if (uncounted) return say("Nothing so far", "The graphs that have been counted have no retries here.");
  if (absence) return say(...absence, false);
  if (!counts?.steps) return say("Nothing in this time range", "There are steps at other times.");
  const title = isRanged ? "No retries in this time range" : "No retries";
  return say(title, `Of ${count(counts.steps, "step")}, none was retried.`);
}
