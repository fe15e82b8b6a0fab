// One slot: fetches its value, and offers it to read, copy and save.

import { get } from "./api.js";
import { copyButton, save } from "./copying.js";
import { button, el, fill, notice } from "./dom.js";
import { size } from "./format.js";
import { valueView } from "./json-view.js";
import { longText } from "./long-values.js";
import { parseExactly } from "./parsing.js";
import { contentView, errorView, logsView } from "./slot-views.js";

const SPEAKERS = { input: "user", output: "assistant" };
const EXTENSIONS = { json: "json", text: "txt", base64: "bin" };

export function slotSection(name, handle, { route, signal, zeroMs, isChat }) {
  const actions = el("div.actions");
  const body = el("div.value");
  const howCut = el("span");

  function view(value) {
    if (name === "error") return errorView(value);
    return name === "logs" ? logsView(value, zeroMs) : contentView(value, isChat && SPEAKERS[name]);
  }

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
    const isWholeText = handle.encoding === "text" && handle.state !== "truncated";
    const readable = parsed === undefined ? isWholeText && view(text) : (view(parsed) ?? valueView(parsed));
    fill(howCut, whatWasCut(name, parsed));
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
  return el(
    "section.slot",
    { "aria-label": name },
    el("header", el("h3", name), el("span.muted", about), actions),
    handle.state === "truncated" && notice("Truncated.", howCut, ` The whole was ${size(handle.size_bytes)}.`),
    body,
  );
}

/** JSON that still parses was cut inside its strings. Anything else was cut at the end. */
function whatWasCut(name, parsed) {
  if (parsed === undefined) return "Only the start of this value was kept.";
  const strings = "Its longest strings were shortened, and end in …[cut].";
  return name === "logs" ? "Long strings or late entries were cut." : `${strings} The rest is whole.`;
}

const absent = () => el("p.notice", "This value has not arrived.");
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
