// The stretch of time that the waterfall shows, and its axis.

import { el, refill } from "./dom.js";
import { number } from "./format.js";

const TICK_SPACING = 60;
const UNITS = [
  [3600e6, "h"],
  [60e6, "min"],
  [1e6, "s"],
  [1e3, "ms"],
  [1, "µs"],
];

export class Scale {
  /** Times are in microseconds. `now` is null unless steps are running by the clock. */
  constructor(from, to, now) {
    this.from = from;
    this.span = Math.max(1, to - from);
    this.to = from + this.span;
    this.now = now;
  }

  percent(time) {
    return Math.max(0, Math.min(100, ((time - this.from) / this.span) * 100));
  }
}

/** Labels round times in `ticks`, and tells the style sheet of `grid` where to rule its lines. */
export function drawAxis(ticks, grid, scale) {
  const width = ticks.clientWidth;
  const least = Math.max(1, scale.span / Math.max(1, width / TICK_SPACING));
  const [unit, symbol] = UNITS.find(([size]) => size <= least * 2);
  const power = unit * 10 ** Math.floor(Math.log10(least / unit));
  const step = [1, 2, 5, 10].map((times) => Math.round(times * power)).find((each) => each >= least) ?? least;
  const first = Math.ceil(scale.from / step) * step;
  // A little before the start still counts as the start: time zero is rounded down to a millisecond.
  const lead = (scale.from - (first - step)) / scale.span < 0.01 ? first - step : first;
  grid.style.setProperty("--tick-first", `${((first - scale.from) / scale.span) * width}px`);
  grid.style.setProperty("--tick-step", `${(step / scale.span) * width}px`);
  refill(ticks, [scale.from, scale.to, width], () =>
    Array.from({ length: Math.floor((scale.to - lead) / step) + 1 }, (_, index) => {
      const time = lead + index * step;
      const label = el("span", time ? `${number(time / unit)} ${symbol}` : "0");
      label.style.left = `${scale.percent(time)}%`;
      return (scale.percent(time) / 100) * width < width - 30 && label;
    }),
  );
}
