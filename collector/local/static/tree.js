// A graph's steps as the rows of a tree. No DOM.
//
// A step with one attempt is one row. A retried step is a row with a row for each attempt under it.
// Rows have `key`, `kind` ("step", "retried" or "attempt"), `path`, `attempt` (or null), `name`, `state`,
// `start`, `end` (null while it has none), `parent` and `children`. `tokens` are those of the row and of
// all below it, and `superseded` says that a retry followed it or an attempt above it. A service is sent
// only with a step's end, so until then a row's `service` is its parent's.

import { PLACEHOLDER_NAME, stateOf } from "./states.js";

const OVERLAP_SEARCH = 32;
const WORD_END = /[\s/._:=-]/;

export const keyOf = (path, attempt) => `${path}/${attempt ?? ""}`;
const byStart = (a, b) => a.start - b.start;

export class Tree {
  /** Every row, depth first. */
  rows = [];
  byKey = new Map();
  start = Infinity;
  end = 0;

  /** `open` is the state of attempts that have not ended, and `service` is the graph's. */
  constructor(steps, open, service) {
    this.open = open;
    const heads = new Map();
    for (const step of steps.values()) heads.set(step.path, stepRows(step, open));
    this.#list(link(steps, heads).flatMap(withoutFalseRoot));
    this.#addUp();
    for (const row of this.rows) if (isOpen(row)) row.service ??= row.parent?.service ?? service;
    this.services = new Set(this.rows.map((row) => row.service).filter(Boolean));
    this.shared = sharedStarts(this.rows.map((row) => row.name));
  }

  /** The row that an address names, or the nearest that there is. */
  find(path, attempt) {
    const keys = [keyOf(path, attempt), keyOf(path, null), keyOf(path, 0)];
    return keys.map((key) => this.byKey.get(key)).find(Boolean);
  }

  visible(isCollapsed) {
    const shown = [];
    for (let index = 0; index < this.rows.length; index++) {
      const row = this.rows[index];
      shown.push(row);
      if (row.descendants && isCollapsed(row)) index += row.descendants;
    }
    return shown;
  }

  /** The first row after `from` that passes `test`, going round at the ends. */
  seek(from, direction, test) {
    const total = this.rows.length;
    for (let distance = 1; distance <= total; distance++) {
      const row = this.rows[(from.index + direction * distance + total) % total];
      if (test(row)) return row;
    }
    return null;
  }

  #list(tops) {
    const pending = [];
    const queue = (siblings, parent) => {
      if (parent?.kind !== "retried") siblings.sort(byStart);
      for (let place = siblings.length; place > 0; place--) {
        const row = siblings[place - 1];
        Object.assign(row, {
          parent,
          place,
          siblings: siblings.length,
          level: parent ? parent.level + 1 : 0,
          superseded: parent?.superseded || (row.kind === "attempt" && place < siblings.length),
        });
        pending.push(row);
      }
    };
    queue(tops, null);
    while (pending.length) {
      const row = pending.pop();
      row.index = this.rows.push(row) - 1;
      this.byKey.set(row.key, row);
      queue(row.children, row);
    }
  }

  #addUp() {
    for (const row of this.rows.toReversed()) {
      this.start = Math.min(this.start, row.start);
      this.end = Math.max(this.end, row.reach);
      if (row.state === "running") this.running = true;
      const { parent } = row;
      if (!parent) continue;
      parent.descendants += row.descendants + 1;
      parent.errorsBelow += row.errorsBelow + (isFailure(row) ? 1 : 0);
      parent.tokens.input += row.tokens.input;
      parent.tokens.output += row.tokens.output;
      parent.reach = Math.max(parent.reach, row.reach);
    }
  }
}

export const isFailure = (row) => row.kind !== "retried" && row.state === "error";
export const isOpen = (row) => ["running", "silent", "unfinished"].includes(row.state);
export const workOf = (row) =>
  (row.kind === "retried" ? row.children : [row]).findLast((each) => each.attempt?.work_id)?.attempt.work_id;

/** Children keep the name that their parent had when they were sent. */
export const wasMissing = (row) =>
  row.kind !== "retried" &&
  row.children.some((child) => (child.inTime?.[0] ?? child).attempt?.parent_name === PLACEHOLDER_NAME);

/** The attempt after a row's, or undefined. */
export const attemptAfter = (row) => (row.kind === "attempt" ? row.parent.children[row.place] : undefined);
export const wasAskedAgain = (row) => attemptAfter(row)?.attempt.retry_evidence === "reask";
/** It said that another attempt would follow, and this graph has none. */
export const awaitsRetry = (row) => row.attempt?.will_retry === true && !attemptAfter(row);

/** A span's count of the retries inside it, less those that its children show as attempts. */
export function hiddenRetries({ attempt, children }) {
  if (!attempt?.hidden_retries) return 0;
  const retried = children.filter((child) => child.kind === "retried");
  return Math.max(
    0,
    retried.reduce((left, step) => left - (step.children.length - 1), attempt.hidden_retries),
  );
}

export function ownTokens({ attempt }) {
  return { input: attempt?.usage?.input_tokens ?? 0, output: attempt?.usage?.output_tokens ?? 0 };
}

/** For each name, how much of its start, in whole words, another name has too. */
function sharedStarts(names) {
  const sorted = [...new Set(names)].sort();
  const shared = (name, other = "") => {
    let same = 0;
    while (same < name.length - 1 && name[same] === other[same]) same++;
    while (same > 0 && !WORD_END.test(name[same - 1])) same--;
    return same;
  };
  return new Map(
    sorted.map((name, at) => [name, Math.max(shared(name, sorted[at - 1]), shared(name, sorted[at + 1]))]),
  );
}

function newRow(kind, path, attempt, name, state, start, end) {
  const key = keyOf(path, attempt?.attempt);
  // `reach` is the latest time known of the row and of all below it.
  const totals = { reach: end ?? start, descendants: 0, errorsBelow: 0 };
  const own = { service: attempt?.service, tokens: ownTokens({ attempt }) };
  return { key, kind, path, attempt, name, state, start, end, children: [], ...own, ...totals };
}

/** A graph has one root, so several missing spans get a placeholder above them that stands for no span. */
function withoutFalseRoot(top) {
  const isOrWasMissing = (row) => row.state === "missing" || wasMissing(row);
  return top.state === "missing" && top.children.some(isOrWasMissing) ? top.children : top;
}

function stepRows(step, open) {
  const retried = step.attempts.length > 1 || step.attempts[0].attempt > 0;
  const tries = step.attempts.map((attempt) => {
    const { name, started_us: start, duration_us: took } = attempt;
    const state = stateOf(attempt, open);
    const end = took === null ? null : start + took;
    return newRow(retried ? "attempt" : "step", step.path, attempt, name, state, start, end);
  });
  if (!retried) return tries[0];
  const inTime = tries.toSorted(byStart);
  const last = tries.at(-1);
  const end = last.end === null ? null : tries.reduce((latest, row) => Math.max(latest, row.end ?? 0), 0);
  const head = newRow("retried", step.path, null, step.name, last.state, inTime[0].start, end);
  const services = [...new Set(inTime.map((row) => row.service).filter(Boolean))];
  for (const row of tries) if (isOpen(row)) row.service = services.at(-1);
  const service = services.join(" → ") || undefined;
  return Object.assign(head, { children: tries, inTime, service, grouping: step.attempt_grouping });
}

/** Hangs each step from its parent, and returns the rows that have none. */
function link(steps, heads) {
  const awaited = [];
  let root = null;
  for (const step of steps.values()) {
    const row = heads.get(step.path);
    if (step.parent_path === null) {
      root = row;
      continue;
    }
    let parent = heads.get(step.parent_path);
    if (!parent) {
      const name = step.attempts[0].parent_name ?? "(unknown)";
      parent = newRow("step", step.parent_path, null, name, "awaited", row.start, null);
      heads.set(parent.path, parent);
      if (step.depth === 1) root = parent;
      else awaited.push(parent);
    }
    if (parent.state === "awaited") parent.start = Math.min(parent.start, row.start);
    ownerOf(row, parent).children.push(row);
  }
  if (!root) return awaited;
  // Paths are opaque, so all that is known of an absent step's place is that it is under the root.
  for (const row of awaited) ownerOf(row, root).children.push(row);
  return [root];
}

/** Records do not say which attempt a child belongs to, so it goes to the one that was running. */
function ownerOf(child, parent) {
  if (parent.kind !== "retried") return parent;
  const tries = parent.inTime;
  let [low, high] = [0, tries.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (tries[middle].start <= child.start) low = middle;
    else high = middle - 1;
  }
  const begun = tries.slice(Math.max(0, low - OVERLAP_SEARCH), low + 1);
  return begun.findLast((row) => (row.end ?? Infinity) >= child.start) ?? tries[low];
}
