// One slot: fetches its value, and offers it to read, copy and save.

import { get } from "./api.js";
import { copyButton, save } from "./copying.js";
import { button, el, fill, notice } from "./dom.js";
import { size } from "./format.js";
import { parseExactly, valueView } from "./json-view.js";
import { longText } from "./long-values.js";
import { errorView, logsView } from "./slot-views.js";

const VIEWS = { error: errorView, logs: logsView };
const EXTENSIONS = { json: "json", text: "txt", base64: "bin" };

export function slotSection(name, handle, { route, signal, zeroMs }) {
  const actions = el("div.actions");
  const body = el("div.value");

  async function load() {
    fill(body, el("p.muted", "Loading…"));
    try {
      const { value } = await get([...route, name], {}, signal);
      if (value === null) fill(body, absent());
      else present(value);
    } catch (error) {
      if (signal.aborted) return;
      const reason = error.status === 404 ? "The server no longer has this value." : error.message;
      fill(body, el("p.notice", reason, " ", button("Try again", load)));
    }
  }

  function present(text) {
    const parsed = handle.encoding === "json" ? parseExactly(text) : undefined;
    const readable = parsed !== undefined && (VIEWS[name]?.(parsed, zeroMs) ?? valueView(parsed));
    const plain = () => el("div.raw", text ? longText(text) : el("span.muted", "(empty)"));
    const raw = button("Raw", toggleRaw, {
      class: "quiet",
      "aria-pressed": false,
      "aria-label": `Raw ${name}`,
    });
    function toggleRaw() {
      const pressed = raw.getAttribute("aria-pressed") !== "true";
      raw.setAttribute("aria-pressed", pressed);
      fill(body, pressed ? plain() : readable);
    }
    const content = () => (handle.encoding === "base64" ? bytesOf(text) : text);
    const toFile = () => save(`${name}.${EXTENSIONS[handle.encoding]}`, content());
    fill(
      actions,
      readable && raw,
      copyButton(name, text),
      button("Save", toFile, { class: "quiet", "aria-label": `Save ${name}` }),
    );
    fill(body, readable || plain());
  }

  if (handle.state === "missing") fill(body, absent());
  else load();
  const about = `${handle.encoding} · ${size(handle.size_bytes)}`;
  const cut = `Only the start of this value was kept. The whole was ${size(handle.size_bytes)}.`;
  return el(
    "section.slot",
    { "aria-label": name },
    el("header", el("h3", name), el("span.muted", about), actions),
    handle.state === "truncated" &&
      notice("Truncated.", name === "logs" ? "Long strings or late entries were cut." : cut),
    body,
  );
}

const absent = () => el("p.notice", "This value has not arrived.");
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
