// A stretch of time, as the address holds it and as the API takes it.
//
// `since` and `until` are each a moment in ISO 8601. `since` may instead be an age, such as `15m`.

import { el, setText } from "./dom.js";

const AGES = { "15m": "15 minutes", "1h": "hour", "6h": "6 hours", "24h": "24 hours", "7d": "7 days" };
const UNIT_MS = { m: 60e3, h: 3600e3, d: 86_400e3 };
const CUSTOM = "custom";

/** The range as two moments, of which either may be empty. What is not an age is left for the server to judge. */
export function moments({ since = "", until = "" }) {
  const [, amount, unit] = /^(\d{1,5})([mhd])$/.exec(since) ?? [];
  return { since: unit ? new Date(Date.now() - amount * UNIT_MS[unit]).toISOString() : since, until };
}

/** A title and a sentence, if the range can hold nothing. */
export function reversedRange(place) {
  const { since, until } = moments(place);
  if (!(Date.parse(since) >= Date.parse(until))) return null;
  return ["This time range is reversed", "Its end must come after its start."];
}

/** Controls for a form. They send `input` events, after which `value` is for the address. */
export class TimeRange {
  #choice = el(
    "select",
    { "aria-label": "Time range" },
    el("option", { value: "" }, "Any time"),
    Object.entries(AGES).map(([value, label]) => el("option", { value }, `Last ${label}`)),
    el("option", { value: CUSTOM }, "Between…"),
  );
  #since = el("input", { type: "datetime-local", step: 1, "aria-label": "From" });
  #until = el("input", { type: "datetime-local", step: 1, "aria-label": "To" });
  #ends = el("span.ends", { hidden: "" }, this.#since, "to", this.#until);
  #ignored = el("p.ignored", { role: "status" });
  element = el("span.time-range", this.#choice, this.#ends, this.#ignored);

  constructor() {
    // A field with only some of its parts has no value, and sends no `input` event.
    for (const type of ["keyup", "focusout"]) this.#ends.addEventListener(type, () => this.#check());
  }

  get value() {
    if (this.#choice.value !== CUSTOM) return { since: this.#choice.value, until: "" };
    return { since: fromField(this.#since.value), until: fromField(this.#until.value) };
  }

  show({ since = "", until = "" }) {
    if (since !== this.value.since || until !== this.value.until) {
      this.#choice.value = !until && (!since || Object.hasOwn(AGES, since)) ? since : CUSTOM;
    }
    this.#ends.hidden = this.#choice.value !== CUSTOM;
    const ends = moments({ since, until });
    setField(this.#since, ends.since);
    setField(this.#until, ends.until);
    this.#check();
  }

  #check() {
    const isPartial = (field) => !this.#ends.hidden && field.validity.badInput;
    const fields = [this.#since, this.#until];
    for (const field of fields) field.ariaInvalid = isPartial(field) ? "true" : null;
    const say = ({ ariaLabel }) => `“${ariaLabel}” is ignored until it has a whole date and time.`;
    setText(this.#ignored, fields.filter(isPartial).map(say).join(" "));
  }
}

// Setting a field throws away what has been typed in it so far.
function setField(field, moment) {
  const text = toField(moment);
  if (document.activeElement !== field && (text || field.value)) field.value = text;
}

// The fields are in the browser's time zone, and name none.
const fromField = (text) => new Date(text).toJSON() ?? "";

function toField(moment) {
  const date = new Date(moment);
  return new Date(date - date.getTimezoneOffset() * 60e3).toJSON()?.slice(0, 19) ?? "";
}
