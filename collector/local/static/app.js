// Shows the page that the address names.

import * as address from "./address.js";
import { el, refill } from "./dom.js";
import { GraphPage } from "./graph-page.js";
import { shortcuts } from "./keys.js";
import { ListPage } from "./list-page.js";
import { showTrouble } from "./polling.js";
import { RetriesPage } from "./retries-page.js";
import { offerThemes } from "./theme.js";
import { askForToken } from "./token-form.js";

// The pages of the navigation, by the address's `page`. Each is built with its container and a signal that
// aborts when it is left, and its `show` is given the address whenever that changes.
const PAGES = new Map([
  ["", { label: "Graphs", Page: ListPage }],
  ["retries", { label: "Retries", Page: RetriesPage }],
]);

const byId = (id) => document.getElementById(id);
let open = null;

function close() {
  open?.lifetime.abort();
  open = null;
  showTrouble("");
}

function route() {
  const place = address.current();
  const graph = place.graph || null;
  const name = !graph && PAGES.has(place.page) ? place.page : "";
  if (!open || open.graph !== graph || open.name !== name) {
    close();
    const lifetime = new AbortController();
    const Page = graph ? GraphPage : PAGES.get(name).Page;
    open = { graph, name, lifetime, page: new Page(byId("page"), lifetime.signal, graph) };
    showNavigation(name);
  }
  open.page.show(place);
}

function showNavigation(current) {
  const link = ([page, { label }]) =>
    el("a", { href: address.href({ page }), "aria-current": page === current ? "page" : null }, label);
  refill(byId("pages"), current, () => [...PAGES].map(link));
}

addEventListener("tokenneeded", () => {
  close();
  askForToken(byId("page"), route);
});

const showKeys = () => byId("keys").showModal();
byId("show-keys").addEventListener("click", showKeys);
byId("hide-keys").addEventListener("click", () => byId("keys").close());
shortcuts(undefined, { "?": showKeys });
offerThemes(byId("switch-theme"));
address.watch(route);
route();
