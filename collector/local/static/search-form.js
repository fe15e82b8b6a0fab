// The list's filters. The address is their state: the form writes it, and is set from it.

import * as address from "./address.js";
import { el, refill } from "./dom.js";
import { TimeRange } from "./time-range.js";

const TYPING_PAUSE_MS = 200;
const SWITCHES = { has_retries: "Retries", has_errors: "Errors", has_loss: "Loss" };
const STATUSES = { "": "Any status", ok: "OK", error: "Error", in_flight: "Running or incomplete" };
export const FILTERS = ["q", "service", "status", "since", "until", ...Object.keys(SWITCHES)];

const option = ([value, label]) => el("option", { value }, label);

export class SearchForm {
  #services = [];
  #range = new TimeRange();
  #timer;
  // One spell of typing is one entry in the history.
  #typing = false;

  constructor(signal) {
    const label = "Name or trace id";
    this.text = el("input", { type: "search", name: "q", placeholder: label, "aria-label": label });
    this.service = el("select", { name: "service", "aria-label": "Service" });
    this.element = el(
      "form.filters",
      { role: "search", autocomplete: "off", spellcheck: "false" },
      this.text,
      this.service,
      el("select", { name: "status", "aria-label": "Status" }, Object.entries(STATUSES).map(option)),
      this.#range.element,
      Object.entries(SWITCHES).map(([name, text]) =>
        el("label.switch", el("input", { type: "checkbox", name, value: "true" }), text),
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
    address.go(address.href(search), { replace });
    this.#typing = typed && (replace || location.href !== before);
  }

  show(place) {
    clearTimeout(this.#timer);
    this.#typing = false;
    const fields = this.element.elements;
    if (this.text.value !== (place.q ?? "")) this.text.value = place.q ?? "";
    fields.status.value = place.status ?? "";
    this.#range.show(place);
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
