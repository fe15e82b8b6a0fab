// Retries over time, as bars. Each bar is a link that narrows the time range to its own.

import { el, refill, setText } from "./dom.js";
import { count, duration, moment, number, zone } from "./format.js";

const TIMES_LABELLED = 3;
// By the address's `chart`. The `parts` of a bar are stacked from the bottom.
const MEASURES = new Map([
  ["", { label: "Retried steps", key: "retried", parts: ["recovered", "gave_up"], format: number }],
  ["time", { label: "Time wasted", key: "wasted_us", parts: ["wasted_us"], format: duration }],
  ["tokens", { label: "Tokens wasted", key: "wasted_tokens", parts: ["wasted_tokens"], format: number }],
]);

export class RetriesChart {
  #choices = el("nav", { "aria-label": "Measure" });
  #legend = el("span.legend");
  #plot = el("div.plot");
  #reading = el("p.muted.reading");
  element = el(
    "section.retry-chart",
    { "aria-label": "Over time" },
    el("header", this.#choices, this.#legend),
    this.#plot,
    this.#reading,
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

  show(series, counts, place) {
    const offered = [...MEASURES].filter(([, { key }]) => counts[key] > 0);
    const [chosen, measure] = offered.find(([name]) => name === place.chart) ?? offered[0];
    refill(this.#choices, [offered.map(([name]) => name), place], () =>
      offered.map(([chart, { label }]) =>
        el("a", { href: this.link({ chart }), "aria-current": chart === chosen ? "true" : null }, label),
      ),
    );
    refill(this.#legend, chosen, () => !chosen && [key("recovered", "Recovered"), key("gave_up", "Gave up")]);
    refill(this.#plot, [series, chosen, place], () => this.#drawn(series, measure));
    this.hint = `Graphs by their start, in ${zone(series[0].since_ms)}. Choose a bar to narrow the range.`;
    this.#read(this.#plot.querySelector("a:hover, a:focus"));
  }

  #drawn(series, measure) {
    const top = Math.max(1, ...series.map((bucket) => bucket[measure.key]));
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

  #bar(bucket, { parts }, top) {
    const [since, until] = [bucket.since_ms, bucket.until_ms].map((ms) => new Date(ms).toISOString());
    const part = (name) => {
      const element = el("span", { "data-part": name });
      element.style.setProperty("--share", bucket[name] / top);
      return bucket[name] > 0 && element;
    };
    const attributes = { href: this.link({ since, until }), "aria-label": described(bucket), tabindex: -1 };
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

const key = (part, label) => el("span", el("span", { "data-part": part }), label);

function described(bucket) {
  const tokens = bucket.wasted_tokens ? ` and ${count(bucket.wasted_tokens, "token")}` : "";
  return (
    `${moment(bucket.since_ms)} to ${moment(bucket.until_ms)}: ${number(bucket.recovered)} recovered, ` +
    `${number(bucket.gave_up)} gave up, ${duration(bucket.wasted_us)}${tokens} wasted`
  );
}
