// What differs between the inputs of two attempts.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { isObject, parseExactly } from "./parsing.js";

const CHANGES_SHOWN = 5;
const DEEPEST = 32;
const CHARACTERS_SHOWN = 80;
const CONTEXT_CHARACTERS = 20;

export function inputChange(before, after, feed, signal) {
  const changed = after.attempt.input_changed;
  if (changed === undefined) return null;
  if (!changed)
    return after.attempt.slots.input.state === "truncated" ? "Same input, as far as kept." : "Same input.";
  const element = el("span", "The input differs.");
  const read = async (row) => {
    const { value, encoding } = await get([...feed.slotsRoute(row), "input"], {}, signal);
    if (value === null) throw new Error("It has not arrived.");
    return (encoding === "json" ? parseExactly(value) : undefined) ?? value;
  };
  Promise.all([before, after].map(read)).then(
    (inputs) => element.append(changeList(...inputs)),
    (error) => signal.aborted || fill(element, `The input differs. ${error.message}`),
  );
  return element;
}

function changeList(before, after) {
  const items = [];
  for (const [path, old, now] of changes(before, after, [])) {
    if (items.length === CHANGES_SHOWN) {
      items.push(el("li", "and more"));
      break;
    }
    const [was, is] = excerpts(old, now);
    const verb = old === undefined ? "added " : now === undefined ? "removed " : "";
    const key = path.length > 0 && [el("span.key", path.join(".")), " "];
    items.push(el("li", key, verb, was && el("del", was), !verb && " → ", is && el("ins", is)));
  }
  return el("ul.changes", items);
}

/** Yields the path and the two values of each difference. A value that is absent is undefined. */
function* changes(old, now, path) {
  const alike = [old, now].every(isObject) || [old, now].every(Array.isArray);
  if (alike && path.length < DEEPEST) {
    const member = (of, key) => (Object.hasOwn(of, key) ? of[key] : undefined);
    for (const key of new Set([...Object.keys(old), ...Object.keys(now)])) {
      yield* changes(member(old, key), member(now, key), [...path, key]);
    }
  } else if (written(old) !== written(now)) yield [path, old, now];
}

const written = (value) => JSON.stringify(value) ?? "";

/** Long values are shown from a little before where they part. */
function excerpts(old, now) {
  const texts = [written(old), written(now)];
  let same = 0;
  while (same < texts[0].length && texts[0][same] === texts[1][same]) same++;
  const from = same > CHARACTERS_SHOWN - CONTEXT_CHARACTERS ? same - CONTEXT_CHARACTERS : 0;
  const to = from + CHARACTERS_SHOWN;
  return texts.map(
    (text) => `${from ? "…" : ""}${text.slice(from, to).toWellFormed()}${text.length > to ? "…" : ""}`,
  );
}
