// The list's filters. The address is their state: the form writes it, and is set from it.

import * as address from "./address.js";
import { el, refill } from "./dom.js";
import { shortened } from "./search.js";
import { TimeRange } from "./time-range.js";

const TYPING_PAUSE_MS = 200;
const SWITCHES = {
  has_failed_steps: ["Failed steps", "A step failed, and no retry followed"],
  has_errors: ["Errors", "An attempt failed, even if a retry then succeeded"],
  has_retries: ["Retries", "A step has several attempts"],
  has_loss: ["Loss", "Spans or records are known to be missing"],
};
// Filters that only a link sets. Each shows as a switch while it is set.
const CHIPS = { session_id: "Session", work_id: "Attempts of the work" };
const STATUSES = { "": "Any status", ok: "Root OK", error: "Root failed", in_flight: "Root not ended" };
const ORDERS = { "": "Latest first", duration: "Longest first" };
export const FIELDS = [
  "q",
  "service",
  "status",
  "since",
  "until",
  "sort",
  ...Object.keys(SWITCHES),
  ...Object.keys(CHIPS),
];

const option = ([value, label]) => el("option", { value }, label);
const toggle = (name, value, text, title) =>
  el("label.switch", { title }, el("input", { type: "checkbox", name, value }), el("span", text));

export class SearchForm {
  #services = [];
  #range = new TimeRange();
  #chips = el("span.chips");
  #timer;
  // One spell of typing is one entry in the history.
  #typing = false;

  constructor(signal) {
    const label = "Name, trace id or session id";
    this.text = el("input", { type: "search", name: "q", placeholder: label, "aria-label": label });
    this.service = el("select", { name: "service", "aria-label": "Service" });
    this.element = el(
      "form.filters",
      { role: "search", autocomplete: "off", spellcheck: "false" },
      this.text,
      this.service,
      el("select", { name: "status", "aria-label": "Status" }, Object.entries(STATUSES).map(option)),
      this.#range.element,
      el("select", { name: "sort", "aria-label": "Order" }, Object.entries(ORDERS).map(option)),
      el(
        "div.switches",
        Object.entries(SWITCHES).map(([name, [text, title]]) => toggle(name, "true", text, title)),
        this.#chips,
      ),
    );
    this.element.addEventListener("input", ({ target }) => {
      clearTimeout(this.#timer);
      if (target === this.text) this.#timer = setTimeout(() => this.#search(true), TYPING_PAUSE_MS);
      else this.#search(false);
    });
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#search(true);
      this.#typing = false;
    });
    this.text.addEventListener("blur", () => (this.#typing = false));
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  #search(typed) {
    const before = location.href;
    const replace = typed && this.#typing;
    const search = { ...Object.fromEntries(new FormData(this.element)), ...this.#range.value };
    address.go(address.href({ ...search, q: shortened(search.q) }), { replace });
    this.#typing = typed && (replace || location.href !== before);
  }

  show(place) {
    clearTimeout(this.#timer);
    this.#typing = false;
    const fields = this.element.elements;
    if (this.text.value !== (place.q ?? "")) this.text.value = place.q ?? "";
    fields.status.value = place.status ?? "";
    fields.sort.value = place.sort ?? "";
    this.#range.show(place);
    const chips = Object.entries(CHIPS).filter(([name]) => place[name]);
    refill(
      this.#chips,
      chips.map(([name]) => [name, place[name]]),
      () => chips.map(([name, label]) => toggle(name, place[name], `${label} ${place[name]}`)),
    );
    for (const [name] of chips) fields[name].checked = true;
    for (const name of Object.keys(SWITCHES)) fields[name].checked = place[name] === "true";
    this.offerServices(this.#services, place.service ?? "");
  }

  offerServices(services, chosen = this.service.value) {
    this.#services = services;
    const names = [...new Set(["", ...services, chosen])];
    refill(this.service, names, () => names.map((name) => option([name, name || "Any service"])));
    if (this.service.value !== chosen) this.service.value = chosen;
  }
}
