// The Retries page's findings, its operations, and one operation's graphs.

import { href } from "./address.js";
import { el } from "./dom.js";
import { count, moment, number } from "./format.js";
import { WASTE, hasRetries, moneySpent, moneyWasted } from "./retries-figures.js";
import { graphName } from "./states.js";

export const MOST_GRAPHS = 50;
const SHOWN_OF_A_KIND = 2;
const MOST_LISTED = 200;
const ID_DIGITS = 8;

/** The costliest of each kind, and the others behind a summary that `isOpen` or not. */
export function findingList(findings, isOpen) {
  // Those of one kind are together.
  const leads = ({ kind }, index) => findings[index - SHOWN_OF_A_KIND]?.kind !== kind;
  const rest = findings.filter((each, index) => !leads(each, index));
  const list = (some) => el("ul.findings", some.slice(0, MOST_LISTED).map(finding));
  const summary = el("summary", { "data-key": "more findings" }, count(rest.length, "more finding"));
  const more = [summary, list(rest), leftOut(rest, "finding")];
  const details = rest.length > 0 && el("details", { open: isOpen ? "" : null }, more);
  return findings.length > 0 && section("Findings", list(findings.filter(leads)), details);
}

function finding({ kind, text, advice, steps, examples, example_steps: paths }) {
  const [, lead, rest] = /^([^:]*:)(.*)$/s.exec(text);
  const example = (graph, index) =>
    el(
      "a",
      { href: href({ graph, step: paths[index] }), title: graph },
      el("code", `…${graph.slice(-ID_DIGITS)}`),
    );
  const see = steps > examples.length ? `See ${examples.length} of ${number(steps)}` : "See";
  return el(
    "li",
    { "data-kind": kind },
    el(
      "div",
      el("p", el("strong", lead), rest),
      advice ? el("p.advice", advice) : el("p.muted", "Too few steps to advise on."),
    ),
    el("p.examples", el("span.muted", see), examples.map(example)),
  );
}

export function operationTable(operations, place) {
  const costly = operations.filter(hasRetries);
  const link = ({ service, name }) => el("a", { href: href({ ...place, service, operation: name }) }, name);
  const figure = (heading, key, kind = "") => [heading, `figure${kind}`, (row) => number(row[key])];
  const any = (key) => costly.some((row) => row[key]);
  const columns = [
    ["Operation", "subject", link],
    ["Service", "of-service", (row) => row.service],
    figure("Steps", "steps", ".minor"),
    figure("Attempts", "attempts", ".minor"),
    figure("Retried", "retried"),
    figure("Recovered", "recovered"),
    figure("Gave up", "gave_up"),
    any("pending") && figure("Pending", "pending"),
    any("hidden_retries") && figure("Hidden", "hidden_retries"),
    (any("cost_usd") || any("unpriced_tokens")) && ["Cost", "figure.minor", moneySpent],
    ...wasted(costly, place.sort),
  ];
  return section("Operations", table(columns, costly.slice(0, MOST_LISTED)), leftOut(costly, "operation"));
}

/** `graphs` has one more than is listed, if there are more. `counts` are the operation's. */
export function graphTable(graphs, counts, { sort }) {
  if (!graphs.length) return el("p.muted", "Hidden retries are marked in each graph, and not listed here.");
  const link = (graph) =>
    el("a", { href: href({ graph: graph.trace_id, step: graph.step }) }, graphName(graph));
  const time = ({ started_at: started }) => started && el("time", { datetime: started }, moment(started));
  const rows = graphs
    .slice(0, MOST_GRAPHS)
    .map((graph) => ({ ...graph, unpriced_tokens: counts.unpriced_tokens }));
  const columns = [
    ["Graph", "subject", link],
    ["Service", "of-service", (graph) => graph.service],
    ["Started", "when", time],
    ...wasted(rows, sort),
  ];
  const cut = `Only the first ${MOST_GRAPHS} graphs are listed. Narrow the time range to see others.`;
  const more = graphs.length > MOST_GRAPHS && el("p.muted", cut);
  return section("Graphs where it wasted the most", table(columns, rows), more);
}

/** Time, and any other measure that the rows have or are ranked by. That one comes last, with a meter. */
function wasted(rows, sort = "") {
  const text =
    ({ key, format }) =>
    (row) => {
      if (row.hidden_retries && !row.retried && !row.wasted_tokens) return "Unknown";
      return key === "wasted_usd" ? moneyWasted(row) : format(row[key]);
    };
  const ranking = WASTE.get(sort);
  const most = rows.reduce((greatest, row) => Math.max(greatest, row[ranking.key]), 0);
  const metered = (row) => {
    const meter = el("span.meter");
    meter.style.setProperty("--share", most && row[ranking.key] / most);
    return [text(ranking)(row), meter];
  };
  const hasTokens = rows.some((row) => row.wasted_tokens || row.wasted_usd);
  const others = [...WASTE].filter(([name]) => name !== sort && (hasTokens || name === ""));
  return [
    ...others.map(([, each]) => [each.label, "figure", text(each)]),
    [ranking.label, "metered", metered],
  ];
}

/** A column is its heading, its classes, and what a row has in it. A narrow page has headings in the cells. */
function table(offered, rows) {
  const columns = offered.filter(Boolean);
  const headings = columns.map(([heading, classes]) =>
    el(`th.${classes}`, { scope: "col", "aria-sort": classes === "metered" ? "descending" : null }, heading),
  );
  const cells = (row) =>
    columns.map(([heading, classes, content]) =>
      el(`td.${classes}`, { "data-heading": heading }, content(row)),
    );
  const body = rows.map((row) => el("tr", cells(row)));
  return el("table.retry-table", el("thead", el("tr", headings)), el("tbody", body));
}

const section = (title, ...body) => el("section", { "aria-label": title }, el("h2", title), body);

const leftOut = ({ length }, noun) =>
  length > MOST_LISTED &&
  el(
    "p.muted",
    `Only the first ${MOST_LISTED} are listed. /v1/retries has ${count(length - MOST_LISTED, `more ${noun}`)}.`,
  );
