// Finds a model's conversation in a value, by its shape and not by who wrote it. No DOM.
//
// A turn has a `role`, `parts`, and in `rest` the members that were not understood. A part has a `kind`
// ("text", "call", "result" or "other"), a `value` and its own `rest`; a tool's also has a `name` and an `id`.
// What stood beside the turns, such as a request's settings, is a turn with no role.

import { isObject, parseStructure } from "./parsing.js";

const DEEPEST = 6;
const ROLES = new Map([
  ...["user", "assistant", "system", "developer", "tool", "function"].map((role) => [role, role]),
  ["human", "user"],
  ["ai", "assistant"],
  ["model", "assistant"],
  ["chatbot", "assistant"],
]);

// Keys are matched without case, dots and underscores, as each language spells them its own way.
const BODY = /^(contents?|parts|blocks|(tool|function)calls?)$/;
const LOOSE_BODY = /^(text|message)$/;
const HOLDER =
  /(messages?|history)$|^(choices|generations|candidates|replies|contents?|items|input|output|prompt)$/;
const INSTRUCTIONS = /^(system(prompt|instructions?)?|instructions)$/;
const SAID = { user: /^(prompt|input)$/, assistant: /^(text|object|content|(tool|function)calls)$/ };
const LABEL = /^(type|kind|partkind|blocktype|toolcalltype)$/;
const WRAPPER = /^(function|messagecontent|(tool|function)(use|call|callresult|result|response))$/;
const RESULT_LABEL = /(tool|function|call).*(result|response|output|return)$/;
const CALL_LABEL = /^function$|(tool|function).*(call|use)$/;
const TEXT = /^(text|content)$/;
const NAME = /^(tool)?name$/;
const CALL_ID = /^(tool)?(call|use)id$/;
const ARGUMENTS = /^(arguments|args|input|toolkwargs)$/;
const RESULT = /^(result|response|output|content)$/;

const plain = (word) => word.toLowerCase().replace(/[-_.]/g, "");
const isText = (value) => typeof value === "string";
const isPresent = (value) => value !== null && value !== undefined;
const keysLike = (pattern, members) => Object.keys(members).filter((key) => pattern.test(plain(key)));
const keyLike = (pattern, members, test = isPresent) =>
  keysLike(pattern, members).find((key) => test(members[key]));
const textAt = (pattern, members) => members[keyLike(pattern, members, isText)];
const without = (members, ...keys) =>
  Object.fromEntries(Object.entries(members).filter(([key]) => !keys.includes(key)));
const unpacked = (value) => (isText(value) && parseStructure(value)) || value;
const beside = (rest) => ({ parts: [], rest });

/** The turns of a value, or undefined if it is no conversation. */
export function turnsIn(value) {
  const turns = find(value, 0) ?? (isPrompt(value) ? said(value, "user") : undefined);
  return turns && withToolNames(turns);
}

/** A model call's input or output is a turn of `role` even if it names none, unless it is only attributes. */
export function turnsOfCall(value, role) {
  const isAttributes = isObject(value) && Object.keys(value).every((key) => key.includes("."));
  return turnsIn(value) ?? (isAttributes ? undefined : said(value, role));
}

function find(written, depth) {
  if (depth > DEEPEST) return undefined;
  const value = unpacked(written);
  if (Array.isArray(value)) return inList(value, depth);
  if (!isObject(value)) return undefined;
  const turn = asMessage(withRole(value)) ?? asToolTurn(value);
  return turn ? [turn] : inHolder(value, depth);
}

function inList(items, depth) {
  // Several lists are a batch of conversations, which must not read as one.
  if (items.length > 1 && !items.every(isObject)) return undefined;
  const found = items.map((item) => find(item, depth + 1));
  return found.some(Boolean) ? found.flatMap((turns, at) => turns ?? beside(items[at])) : undefined;
}

/** A request, a response or a choice: one member has the turns. */
function inHolder(members, depth) {
  const held = keysLike(HOLDER, members).map((key) => [key, find(members[key], depth + 1)]);
  const [[key, turns] = [], another] = held.filter(([, found]) => found);
  return turns && !another ? withInstructions(turns, without(members, key)) : undefined;
}

function withInstructions(turns, rest) {
  const key = keyLike(INSTRUCTIONS, rest);
  const system = key ? [{ role: "system", parts: partsOf(rest[key]), rest: {} }] : [];
  return [...system, ...turns, beside(without(rest, key))];
}

const isPrompt = (value) => isObject(value) && isText(value.prompt) && keyLike(INSTRUCTIONS, value);

function said(value, role) {
  const keys = isObject(value) ? keysLike(SAID[role], value) : [];
  if (!keys.length) return [{ role, parts: partsOf(value), rest: {} }];
  const turn = { role, parts: keys.flatMap((key) => partsOf(value[key])), rest: {} };
  return withInstructions([turn], without(value, ...keys));
}

/** LangChain gives a role as a type, or a class's name, with the fields bare, in `data` or in `kwargs`. */
function withRole(value) {
  if (isText(value.role)) return value;
  const { type, data, ...members } = value;
  const [kind, fields] =
    type === "constructor" && Array.isArray(value.id)
      ? [value.id.at(-1), value.kwargs]
      : [type, isObject(data) ? { ...members, ...data } : value];
  const role = isText(kind) && ROLES.get(kind.toLowerCase().replace(/message(chunk)?$/, ""));
  return role && fields?.content !== undefined ? { ...fields, role } : value;
}

function asMessage({ role: written, ...members }) {
  if (!isText(written)) return undefined;
  const role = ROLES.get(written.toLowerCase());
  const bodies = [...(role ? keysLike(LOOSE_BODY, members) : []), ...keysLike(BODY, members)];
  if (!bodies.length) return undefined;
  const parts = bodies.sort(callsLast).flatMap((key) => partsOf(members[key]));
  const rest = without(members, ...bodies, "type");
  const id = textAt(CALL_ID, rest);
  // Some messages are a tool's result as a whole.
  if (id && parts.length === 1 && parts[0].kind === "text") {
    const result = toolPart("result", { ...rest, result: parts[0].value });
    return { role: role ?? written, parts: [result], rest: {} };
  }
  return { role: role ?? written, parts, rest };
}

const callsLast = (a, b) => /call/i.test(a) - /call/i.test(b);

/** Some APIs list tool calls and their results beside the messages, with no role. */
function asToolTurn(value) {
  const { label, members } = labelled(value);
  const isCall = CALL_LABEL.test(label) || textAt(CALL_ID, members);
  const part = (isCall || RESULT_LABEL.test(label)) && asPart(value);
  const role = part && part.value !== undefined && { call: "assistant", result: "tool" }[part.kind];
  return role ? { role, parts: [part], rest: {} } : undefined;
}

function partsOf(body) {
  return [body]
    .flat()
    .filter((piece) => isPresent(piece) && piece !== "")
    .flatMap((piece) => withPackedParts(asPart(piece)));
}

/** Some libraries write a list of parts as JSON, and record that as a text or as a tool's result. */
function withPackedParts(part) {
  const list = part.kind !== "call" && unpacked(part.value);
  if (!Array.isArray(list) || !list.every(isObject)) return part;
  const parts = list.map(asPart);
  const fits = (inner) => (part.kind === "text" ? inner.kind !== "other" : inner.kind === part.kind);
  return part.kind !== "other" && parts.some(fits) ? parts : part;
}

/** A part says what it is in a member such as `type`, or by the key that it is wrapped in. */
function labelled(value) {
  let [label, members] = ["", value];
  for (let depth = 0; depth < DEEPEST; depth++) {
    label ||= plain(textAt(LABEL, members) ?? "");
    const key = keyLike(WRAPPER, members, isObject);
    if (!key) break;
    members = { ...without(members, key), ...members[key] };
    label ||= plain(textAt(LABEL, members) ?? key);
  }
  return { label, members: without(members, ...keysLike(LABEL, members)) };
}

function asPart(value) {
  if (isText(value)) return { kind: "text", value, rest: {} };
  if (!isObject(value)) return { kind: "other", value, rest: {} };
  const { label, members } = labelled(value);
  const isNamed = textAt(NAME, members) !== undefined;
  if (RESULT_LABEL.test(label)) return toolPart("result", members);
  if (isNamed && (CALL_LABEL.test(label) || keyLike(ARGUMENTS, members))) return toolPart("call", members);
  // With no label, any other member would make it the user's own data.
  const isBare = !label && Object.values(members).filter(isPresent).length === 1;
  const key = keyLike(TEXT, members, isText);
  if (key && (isBare || label.endsWith("text"))) {
    return { kind: "text", value: members[key], rest: without(members, key) };
  }
  return { kind: "other", value, rest: {} };
}

function toolPart(kind, members) {
  const [name, key] = [keyLike(NAME, members, isText), keyLike(kind === "call" ? ARGUMENTS : RESULT, members)];
  const call = isObject(members.origin) ? members.origin : members;
  const id = textAt(CALL_ID, call) ?? call.id;
  const value = unpacked(soleText(members[key]) ?? members[key]);
  return { kind, name: members[name], id, value, rest: without(members, name, key) };
}

/** A tool's result is often a list of one block of text. */
function soleText(value) {
  const [block, another] = Array.isArray(value) ? value : [];
  const isBare = isObject(block) && Object.keys(without(block, "type", "text")).length === 0;
  return isBare && another === undefined ? block.text : undefined;
}

/** A result often gives only the id of its call. */
function withToolNames(turns) {
  const names = new Map();
  for (const part of turns.flatMap((turn) => turn.parts)) {
    if (part.kind === "call" && part.id) names.set(part.id, part.name);
    else part.name ??= names.get(part.id);
  }
  return turns;
}
