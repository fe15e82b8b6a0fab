// What differs between the inputs of two attempts.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { isObject, parseExactly } from "./parsing.js";

const CHANGES_SHOWN = 5;
const DEEPEST = 32;
const CHARACTERS_SHOWN = 80;
const CONTEXT_CHARACTERS = 20;
// Keys whose values are new on each try. A bare `id` is one only further in, as a message's is.
const GENERATED_KEY = /(request|call|trace|span)[._-]?id$|nonce$|timestamp$|created_?at$/i;
const RANDOM_ID = /[0-9a-f]{8}-[0-9a-f-]{27}|(?=[a-z]{0,64}\d)[a-z0-9]{16}/i;
const CLOCK_IN_URL = /(?<=[?&](?:ts?|_|time(?:stamp)?)=)1\d{9,18}/g;

export function inputChange(before, after, feed, signal) {
  const changed = after.attempt.input_changed;
  if (changed === undefined) return null;
  const isCut = [before, after].some((row) => row.attempt.slots.input.state === "truncated");
  const same = isCut ? "Same input, as far as kept" : "Same input";
  if (!changed) return `${same}.`;
  const element = el("span", "Comparing the inputs…");
  const read = async (row) => {
    const { value, encoding } = await get([...feed.slotsRoute(row), "input"], {}, signal);
    if (value === null) throw new Error("It has not arrived.");
    return (encoding === "json" ? parseExactly(value) : undefined) ?? value;
  };
  Promise.all([before, after].map(read)).then(
    (inputs) => fill(element, verdict([...changes(...inputs, [])], same)),
    (error) => signal.aborted || fill(element, `The inputs could not be compared. ${error.message}`),
  );
  return element;
}

function verdict(all, same) {
  if (!all.length) return `${same}.`;
  const meant = all.filter((change) => !isGenerated(change));
  if (meant.length) return ["The input differs.", changeList([...meant, ...all.filter(isGenerated)])];
  return [`${same}, apart from generated ids or times.`, changeList(all)];
}

function isGenerated([path, old, now]) {
  if (old === undefined || now === undefined) return false;
  if (path.at(-1) === "id") return path.length > 1 && [old, now].every((id) => RANDOM_ID.test(written(id)));
  const [was, is] = [old, now].map((value) => written(value).replace(CLOCK_IN_URL, ""));
  return was === is || GENERATED_KEY.test(path.at(-1) ?? "");
}

function changeList(all) {
  const item = ([path, old, now]) => {
    const [was, is] = excerpts(old, now);
    const verb = old === undefined ? "added " : now === undefined ? "removed " : "";
    const key = path.length > 0 && [el("span.key", path.join(".")), " "];
    return el("li", key, verb, was && el("del", was), !verb && " → ", is && el("ins", is));
  };
  const more = all.length > CHANGES_SHOWN && el("li", "and more");
  return el("ul.changes", all.slice(0, CHANGES_SHOWN).map(item), more);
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
