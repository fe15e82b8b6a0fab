// The Retries page's findings, its operations, and one operation's graphs.

import { href } from "./address.js";
import { el } from "./dom.js";
import { count, duration, moment, number } from "./format.js";
import { graphName } from "./states.js";

const SHOWN_OF_A_KIND = 2;
const MOST_LISTED = 200;
const ID_DIGITS = 8;

/** The costliest of each kind, and the others behind a summary that `isOpen` or not. */
export function findingList(findings, isOpen) {
  // Those of one kind are together.
  const leads = ({ kind }, index) => findings[index - SHOWN_OF_A_KIND]?.kind !== kind;
  const rest = findings.filter((each, index) => !leads(each, index));
  const list = (some) => el("ul.findings", some.slice(0, MOST_LISTED).map(finding));
  const more = [el("summary", count(rest.length, "more finding")), list(rest), leftOut(rest, "finding")];
  const details = rest.length > 0 && el("details", { open: isOpen ? "" : null }, more);
  return findings.length > 0 && section("Findings", list(findings.filter(leads)), details);
}

function finding({ kind, text, examples }) {
  const [, lead, rest] = /^([^:]*:)(.*)$/s.exec(text);
  const example = (graph) =>
    el("a", { href: href({ graph }), title: graph }, el("code", `…${graph.slice(-ID_DIGITS)}`));
  return el(
    "li",
    { "data-kind": kind },
    el("p", el("strong", lead), rest),
    el("p.examples", el("span.muted", "See"), examples.map(example)),
  );
}

export function operationTable(operations, place) {
  const costly = operations.filter((row) => row.retried || row.wasted_tokens);
  const link = ({ service, name }) => named(name, href({ ...place, service, operation: name }));
  const figure = (heading, key, kind = "") => [heading, `figure${kind}`, (row) => number(row[key])];
  const columns = [
    ["Operation", "subject", link],
    ["Service", "aside", (row) => row.service],
    figure("Steps", "steps", ".minor"),
    figure("Attempts", "attempts", ".minor"),
    figure("Retried", "retried"),
    figure("Recovered", "recovered", ".minor"),
    figure("Gave up", "gave_up"),
    ...wasted(costly),
  ];
  return section("Operations", table(columns, costly.slice(0, MOST_LISTED)), leftOut(costly, "operation"));
}

export function graphTable(graphs) {
  const link = (graph) => named(graphName(graph), href({ graph: graph.trace_id, step: graph.step }));
  const time = ({ started_at: started }) => started && el("time", { datetime: started }, moment(started));
  const columns = [
    ["Graph", "subject", link],
    ["Service", "aside", (graph) => graph.service],
    ["Started", "when", time],
    ...wasted(graphs),
  ];
  return section("Graphs where it wasted the most", table(columns, graphs));
}

function wasted(rows) {
  const most = rows.reduce((greatest, row) => Math.max(greatest, row.wasted_us), 1);
  const time = (row) => {
    const meter = el("span.meter");
    meter.style.setProperty("--share", row.wasted_us / most);
    return [duration(row.wasted_us), meter];
  };
  const tokens = ["Tokens wasted", "figure.wide", (row) => number(row.wasted_tokens)];
  return [...(rows.some((row) => row.wasted_tokens) ? [tokens] : []), ["Time wasted", "metered", time]];
}

/** A column is its heading, its classes, and what a row has in it. */
function table(columns, rows) {
  const headings = columns.map(([heading, classes]) => el(`th.${classes}`, { scope: "col" }, heading));
  const cells = (row) => columns.map(([, classes, content]) => el(`td.${classes}`, content(row)));
  const body = rows.map((row) => el("tr", cells(row)));
  return el("table.retry-table", el("thead", el("tr", headings)), el("tbody", body));
}

function named(name, address) {
  const link = el("a", { href: address }, name);
  link.title = link.textContent;
  return link;
}

const section = (title, ...body) => el("section", { "aria-label": title }, el("h2", title), body);

const leftOut = ({ length }, noun) =>
  length > MOST_LISTED && el("p.muted", `/v1/retries has ${count(length - MOST_LISTED, `more ${noun}`)}.`);
