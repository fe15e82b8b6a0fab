// Asks for the server's token.

import { hasToken, setToken } from "./api.js";
import { el, emptyState, fill } from "./dom.js";

export function askForToken(container, proceed) {
  // The field has no name, so not even a native submit could put it in a URL.
  const field = el("input", { type: "password", "aria-label": "Token", autocomplete: "off", required: "" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    proceed();
  };
  document.title = "Token needed · otel-bridge";
  fill(
    container,
    emptyState(
      "This server needs its token",
      el("p", "It is the value of ", el("code", "--server-token"), ", and is kept for this tab only."),
      el("form.token", { onsubmit }, field, el("button.primary", "Continue")),
      hasToken() && el("p.refused", { role: "alert" }, "The server did not accept that token."),
    ),
  );
  field.focus();
}
