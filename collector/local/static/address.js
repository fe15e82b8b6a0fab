// The URL's query, which holds all that a link or the back button should bring back.

export const current = () => Object.fromEntries(new URLSearchParams(location.search));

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
  history[replace ? "replaceState" : "pushState"](null, "", url);
}

export function watch(onChange) {
  addEventListener("popstate", onChange);
  addEventListener("addresschange", onChange);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='./']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.href);
  });
}

/** Where the reader was in the list, for the way back from a graph. */
export const lastVisit = { search: {}, graph: null };
