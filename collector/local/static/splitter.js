// The movable line between the waterfall and the details.

import { el } from "./dom.js";

const [LEAST, MOST] = [20, 70];
// Kept from one graph to the next.
let percent = 36;

export function splitter(panes) {
  const line = el("div.splitter", {
    role: "separator",
    tabindex: 0,
    "aria-label": "Width of the details",
    "aria-orientation": "vertical",
    "aria-valuemin": LEAST,
    "aria-valuemax": MOST,
    onpointerdown(event) {
      event.preventDefault();
      line.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!line.hasPointerCapture(event.pointerId)) return;
      const { right, width } = panes.getBoundingClientRect();
      resize(((right - event.clientX) / width) * 100);
    },
    onkeydown(event) {
      const by = { ArrowLeft: 4, ArrowRight: -4 }[event.key];
      if (by && !event.altKey) resize(percent + by);
    },
  });
  function resize(wanted) {
    percent = Math.min(MOST, Math.max(LEAST, wanted));
    panes.style.setProperty("--detail-width", `${percent}%`);
    line.setAttribute("aria-valuenow", Math.round(percent));
  }
  resize(percent);
  return line;
}
