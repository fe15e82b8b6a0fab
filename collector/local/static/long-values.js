// Long text and long lists, shown a part at a time so that a large value does not stall the page.

import { button, el } from "./dom.js";
import { number } from "./format.js";

const FIRST_CHARACTERS = 3000;
const BLOCK_CHARACTERS = 16_000;
const FIRST_ITEMS = 50;
const MORE_ITEMS = 500;

/** `decorate` turns a piece of the text into nodes. */
export function longText(text, decorate = (piece) => piece) {
  if (text.length <= FIRST_CHARACTERS) return el("span.text", decorate(text));
  const start = el("span", decorate(text.slice(0, cutAt(text, 0, FIRST_CHARACTERS))), "…");
  const more = button(`Show all ${number(text.length)} characters`, showAll, { class: "more" });
  const whole = el("span.text", { tabindex: -1 }, start, more);
  function showAll() {
    // The browser lays out only the blocks that are in view.
    const blocks = [];
    for (let from = 0, to; from < text.length; from = to) {
      to = cutAt(text, from, BLOCK_CHARACTERS);
      blocks.push(el("span.block", decorate(text.slice(from, to))));
    }
    whole.replaceChildren(...blocks);
    whole.focus({ preventScroll: true });
  }
  return whole;
}

/** After a line if one ends nearby, and never inside a surrogate pair. */
function cutAt(text, from, length) {
  const end = from + length;
  if (end >= text.length) return text.length;
  const line = text.slice(from, end).lastIndexOf("\n");
  if (line > length / 2) return from + line + 1;
  return text.codePointAt(end - 1) > 0xffff ? end - 1 : end;
}

export function inBatches(items, build) {
  const list = el("div.items", { tabindex: items.length > FIRST_ITEMS ? -1 : null });
  const more = button("", () => add(MORE_ITEMS), { class: "more" });
  let shown = 0;
  function add(most) {
    const batch = items.slice(shown, shown + most).map((item, index) => build(item, shown + index));
    shown += batch.length;
    more.before(...batch);
    const left = items.length - shown;
    more.textContent = `Show ${number(Math.min(left, MORE_ITEMS))} more of ${number(items.length)}`;
    if (left) return;
    if (document.activeElement === more) list.focus({ preventScroll: true });
    more.remove();
  }
  list.append(more);
  add(FIRST_ITEMS);
  return list;
}
