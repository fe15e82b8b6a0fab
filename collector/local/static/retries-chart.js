// Retries over time, as bars. Each bar is a link that narrows the time range to its own.

import { el, refill, setText } from "./dom.js";
import { count, dollars, duration, moment, number, zone } from "./format.js";
import { WASTE } from "./retries-figures.js";

const TIMES_LABELLED = 3;
const OUTCOMES = { recovered: "Recovered", gave_up: "Gave up", pending: "Pending" };
// By the address's `chart`.
const MEASURES = new Map([
  ["", { label: "Retried steps", key: "retried", format: number }],
  ...[...WASTE].map(([sort, measure]) => [sort || "time", measure]),
]);

export class RetriesChart {
  #choices = el("nav", { "aria-label": "Measure" });
  #legend = el("span.legend");
  #plot = el("div.plot");
  #reading = el("p.muted.reading");
  #outlying = el("div.muted.reading");
  element = el(
    "section.retry-chart",
    { "aria-label": "Over time" },
    el("header", this.#choices, this.#legend),
    this.#plot,
    this.#reading,
    this.#outlying,
  );

  /** `link` gives the page's address, with some changes. */
  constructor(link) {
    this.link = link;
    for (const type of ["pointerover", "focusin"]) {
      this.#plot.addEventListener(type, ({ target }) => this.#read(target.closest("a")));
    }
    this.#plot.addEventListener("pointerleave", () => this.#read(null));
    this.#plot.addEventListener("keydown", (event) => this.#move(event));
  }

  show(buckets, place) {
    const all = buckets.map((each) => ({ ...each, pending: each.retried - each.recovered - each.gave_up }));
    const series = all.filter((bucket) => !bucket.outlying);
    const any = (name) => all.some((bucket) => bucket[name] > 0);
    const offered = [...MEASURES].filter(([, { key }]) => any(key));
    // Hidden retries have no place in time.
    this.element.hidden = !offered.length;
    if (!offered.length) return;
    const [chosen, measure] = offered.find(([name]) => name === (place.chart ?? "")) ?? offered[0];
    refill(this.#choices, [offered.map(([name]) => name), place], () =>
      offered.map(([chart, { label }]) =>
        el(
          "a",
          { href: this.link({ chart }), "data-key": label, "aria-current": chart === chosen || null },
          label,
        ),
      ),
    );
    const outcomes = chosen ? [] : Object.keys(OUTCOMES).filter(any);
    refill(this.#legend, outcomes, () => outcomes.map(key));
    const outlying = all.filter((bucket) => bucket.outlying && bucket[measure.key]);
    refill(this.#outlying, [outlying, place], () => outlying.map((bucket) => this.#farOff(bucket)));
    refill(this.#plot, [series, chosen, place], () => this.#drawn(series, measure));
    this.hint = `Graphs by their start, in ${zone(series[0].since_ms)}. Choose a bar to narrow the range.`;
    this.#read(this.#plot.querySelector("a:hover, a:focus"));
  }

  #drawn(series, measure) {
    const top = Math.max(...series.map((bucket) => bucket[measure.key])) || 1;
    const [from, to] = [series[0].since_ms, series.at(-1).until_ms];
    const column = (bucket) => {
      const element = bucket[measure.key] ? this.#bar(bucket, measure, top) : el("span");
      // The range cuts the first and the last short.
      element.style.setProperty("--length", (100 * (bucket.until_ms - bucket.since_ms)) / (to - from));
      return element;
    };
    const bars = el("div.bars", series.map(column));
    bars.querySelector("a")?.setAttribute("tabindex", 0);
    const time = (_, index) => el("span", moment(from + ((to - from) * index) / (TIMES_LABELLED - 1)));
    return [
      el("div.heights", el("span", measure.format(top)), el("span", "0")),
      bars,
      el("div.times", Array.from({ length: TIMES_LABELLED }, time)),
    ];
  }

  #narrowed(bucket) {
    const [since, until] = [bucket.since_ms, bucket.until_ms].map((ms) => new Date(ms).toISOString());
    return this.link({ since, until });
  }

  #farOff(bucket) {
    return el(
      "p",
      "Too far from the rest to draw: ",
      el("a", { href: this.#narrowed(bucket) }, described(bucket)),
    );
  }

  #bar(bucket, { key: measured }, top) {
    // They are stacked from the bottom.
    const parts = measured === "retried" ? Object.keys(OUTCOMES) : [measured];
    const part = (name) => {
      const element = el("span", { "data-part": name });
      element.style.setProperty("--share", bucket[name] / top);
      return bucket[name] > 0 && element;
    };
    const attributes = { href: this.#narrowed(bucket), "aria-label": described(bucket), tabindex: -1 };
    return el("a", attributes, parts.map(part));
  }

  #read(bar) {
    setText(this.#reading, bar?.getAttribute("aria-label") ?? this.hint);
  }

  // The chart is one stop for the Tab key, and the arrows go from bar to bar.
  #move(event) {
    const by = !event.altKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const bars = [...this.#plot.querySelectorAll("a")];
    bars[bars.indexOf(event.target) + by]?.focus();
  }
}

const key = (part) => el("span", el("span", { "data-part": part }), OUTCOMES[part]);

function described(bucket) {
  const { wasted_us: us, wasted_tokens: tokens, wasted_usd: usd } = bucket;
  const pending = bucket.pending > 0 ? `${number(bucket.pending)} pending, ` : "";
  const waste = [duration(us), tokens && count(tokens, "token"), usd && dollars(usd)].filter(Boolean);
  return (
    `${moment(bucket.since_ms)} to ${moment(bucket.until_ms)}: ${number(bucket.recovered)} recovered, ` +
    `${number(bucket.gave_up)} gave up, ${pending}${new Intl.ListFormat("en").format(waste)} wasted`
  );
}
