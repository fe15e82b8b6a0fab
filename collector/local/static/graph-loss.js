// What a graph lacks, and why. Its close gives only a count, so the causes are read from its steps.

import { href } from "./address.js";
import { el, notice } from "./dom.js";
import { count } from "./format.js";
import { wasMissing } from "./tree.js";

/** `lost` is the close's count, less the spans that have arrived since. `others` have no sign in the graph. */
export function lossOf({ records_lost: counted }, { rows }) {
  const unended = rows.filter((row) => row.kind !== "retried" && row.state === "unfinished");
  const missing = rows.filter((row) => row.state === "missing" && row.children.length > 0).length;
  const unexplained = Math.max(0, counted - unended.length - missing);
  const filled = rows.filter((row) => row.state !== "missing" && wasMissing(row)).length;
  const arrived = Math.min(unexplained, filled);
  return { lost: counted - arrived, unended, missing, arrived, others: unexplained - arrived };
}

export function lossNotices(summary, tree) {
  const { unended, missing, arrived, others } = lossOf(summary, tree);
  const more = unended.length + missing > 0 ? "other " : "";
  const lost = `At least ${count(others, `${more}record`)} lost.`;
  return [
    unended.length > 0 && neverEnded(unended, summary.trace_id),
    missing > 0 &&
      notice(
        `${count(missing, "span")} missing.`,
        `Other spans name ${count(missing, "parent")} that never arrived, shown as (missing span). `,
        "Usually a process was killed before it sent them, or a service sends its spans elsewhere.",
      ),
    summary.truncated
      ? notice(
          others ? `Truncated. ${lost}` : "Truncated.",
          "The trace reached the step cap, and later steps were left out.",
        )
      : others > 0 &&
        notice(
          lost,
          "That was the count when the graph closed, and the cause is not known from the graph. ",
          "The sender also counts spans that it could not place, or dropped for a limit or a tenant's quota, ",
          "and records that were rejected. Its log and metrics say which.",
        ),
    arrived > 0 && el("p.muted", `${count(arrived, "missing span")} arrived late, and can be seen below.`),
  ];
}

function neverEnded(rows, graph) {
  // Those above the deepest were waiting for it.
  const { name, path, attempt } = rows.reduce((deepest, row) => (row.level >= deepest.level ? row : deepest));
  return notice(
    `${count(rows.length, "step")} never ended.`,
    "The graph closed during ",
    el("a", { href: href({ graph, step: path, attempt: attempt.attempt }) }, name),
    ". Usually the app exited first, or did not end the span.",
  );
}
