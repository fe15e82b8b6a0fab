// The URL's query, which holds all that a link or the back button should bring back.
//
// An entry of the history also has `focus`, the key of what to focus on coming to it, and `trail`,
// the places above it that the reader came down through, each with its own `focus`.

import { focusKey, keyed } from "./dom.js";

const placeOf = (url) => Object.fromEntries(new URL(url, location.href).searchParams);
const depthOf = (place) => (place.graph ? 2 : place.operation ? 1 : 0);
let hasMoved = false;

export const current = () => placeOf(location.href);

export function href(place) {
  const given = Object.entries(place).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `./?${new URLSearchParams(given)}` : "./";
}

/** Notes a change that the page has already made. */
export function record(place, { replace = false } = {}) {
  write(href(place), replace);
}

export function go(url, { replace = false } = {}) {
  write(url, replace);
  dispatchEvent(new Event("addresschange"));
}

function write(url, replace) {
  if (new URL(url, location.href).href === location.href) return;
  const [to, here] = [placeOf(url), { place: current(), focus: focusKey() }];
  const passed = history.state?.trail ?? [];
  const state = {
    trail: [...passed, here].filter(({ place }) => depthOf(place) < depthOf(to)),
    focus: passed.find(({ place }) => href(place) === href(to))?.focus,
  };
  if (!replace) history.replaceState({ trail: passed, focus: here.focus }, "");
  history[replace ? "replaceState" : "pushState"](state, "", url);
}

export function watch(onChange) {
  const moved = () => {
    hasMoved = true;
    onChange();
  };
  addEventListener("popstate", moved);
  addEventListener("addresschange", moved);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='./']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.href);
  });
}

/** The place that the reader came down from, and its name. After a link from elsewhere, it is the list. */
export const lastVisit = {
  get search() {
    return history.state?.trail.at(-1)?.place ?? {};
  },
  get label() {
    return this.search.page === "retries" ? "Retries" : "Graphs";
  },
};

/**
 * For when a new address has been drawn. The focus returns to where it was when the reader left this
 * place. Otherwise it goes to `start`, if it was lost or the reader `startsOver`.
 */
export function settleFocus(start, { startsOver = false } = {}) {
  if (!hasMoved || document.activeElement.matches(":is(input, select):not([type=checkbox])")) return;
  const isLost = document.activeElement === document.body;
  (keyed(document, history.state?.focus) ?? (isLost || startsOver ? start : null))?.focus();
}
