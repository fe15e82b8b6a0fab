// Asks for the server's token.

import { canBeToken, hasToken, setToken } from "./api.js";
import { el, emptyState, fill, setText } from "./dom.js";

export function askForToken(container, proceed) {
  // The field has no name, so not even a native submit could put it in a URL.
  const field = el("input", { type: "password", "aria-label": "Token", autocomplete: "off", required: "" });
  const refused = el("p.refused", { role: "alert" }, hasToken() && "The server did not accept that token.");
  const onsubmit = (event) => {
    event.preventDefault();
    const entered = field.value.trim();
    if (!canBeToken(entered))
      return setText(refused, "That cannot be it: a token is one line of printable ASCII.");
    setToken(entered);
    proceed();
  };
  document.title = "Token needed · otel-bridge";
  fill(
    container,
    emptyState(
      "This server needs its token",
      el("p", "It is the value of ", el("code", "--server-token"), ", and is kept for this tab only."),
      el("form.token", { onsubmit }, field, el("button.primary", "Continue")),
      refused,
    ),
  );
  field.focus();
}
