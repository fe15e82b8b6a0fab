// Shows the page that the address names.

import * as address from "./address.js";
import { GraphPage } from "./graph-page.js";
import { shortcuts } from "./keys.js";
import { ListPage } from "./list-page.js";
import { showTrouble } from "./polling.js";
import { offerThemes } from "./theme.js";
import { askForToken } from "./token-form.js";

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
  if (!open || open.graph !== graph) {
    close();
    const lifetime = new AbortController();
    const Page = graph ? GraphPage : ListPage;
    open = { graph, lifetime, page: new Page(byId("page"), lifetime.signal, graph) };
  }
  open.page.show(place);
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
