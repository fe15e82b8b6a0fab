// What the reader should know of a graph before trusting it, in plain words.

import { href } from "./address.js";
import { el, notice } from "./dom.js";
import { count, moment, percent } from "./format.js";
import { lossNotices } from "./graph-loss.js";
import { lastHeard } from "./states.js";
import { isFailure } from "./tree.js";

const KEPT_FOR = new Map([
  ["failure", "because something in it failed"],
  ["retry", "because something in it was retried"],
  ["loss", "because some of its spans were lost"],
  ["slow", "because it was slow"],
  ["rule", "because a span matched a keep rule"],
  ["incomplete", "because it was not complete when it had to be judged"],
  ["chance", "by chance"],
]);

export function notices({ summary, tree, gone }) {
  const { tags, in_flight: inFlight } = summary;
  return [
    gone && notice("This graph is gone from the server.", "What you see was loaded earlier."),
    summary.status === "ok" && summary.failed_step_count > 0 && failedSteps(summary, tree),
    inFlight && tree.rows.some((row) => row.state === "silent") && silence(summary),
    tags["sampling.partial"] === "true" &&
      notice(
        "This is only part of its trace.",
        "Sampling had dropped the trace when a late failure or retry arrived, so the earlier spans are gone.",
      ),
    lossNotices(summary, tree),
  ];
}

/** Why sampling kept a graph, or null if it was not sampled. */
export function whyKept(tags) {
  const reason = tags["sampling.reason"];
  if (!reason) return null;
  const [rate, upstream] = [tags["sampling.rate"], tags["sampling.upstream_rate"]].map(Number);
  return [
    `Sampling kept this graph ${KEPT_FOR.get(reason) ?? `for the reason “${reason}”`}`,
    rate > 0 ? `, as it does ${percent(rate)} of ordinary ones.` : ".",
    upstream > 0 ? ` That includes an earlier sampler, which keeps ${percent(upstream)}.` : "",
  ].join("");
}

function failedSteps({ trace_id: graph, failed_step_count: failed }, tree) {
  const standing = tree.rows.filter((row) => isFailure(row) && !row.superseded);
  const last = standing.reduce((latest, row) => (row.end >= latest.end ? row : latest), standing[0]);
  const place = last && { graph, step: last.path, attempt: last.attempt.attempt };
  const element = notice(
    `The root is OK, but ${count(failed, "step")} below it ended in failure.`,
    last && [failed > 1 && "The last: ", el("a", { href: href(place) }, last.name), " "],
    last && el("span", `(${last.attempt.error_class})`),
  );
  element.classList.add("error");
  return element;
}

function silence(summary) {
  return notice(
    `Silent: ${lastHeard(summary)}, on ${moment(summary.last_record_at)}.`,
    "Its process may have died, or a step may be taking this long.",
  );
}
