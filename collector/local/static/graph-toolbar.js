// Finding, jumping, folding and zooming in a graph.

import { announce, button, el, setAttributes, setText } from "./dom.js";
import { number } from "./format.js";
import { hiddenRetries, isFailure } from "./tree.js";
import { matchIn } from "./waterfall-row.js";

const isRetried = (row) => row.kind === "retried" || hiddenRetries(row) > 0;

export class GraphToolbar {
  #tally = el("output.muted");

  /** `onFind` is called when the text to find changes. */
  constructor(waterfall, onFind) {
    this.waterfall = waterfall;
    const label = "Find a step, service or error";
    this.field = el("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      spellcheck: "false",
    });
    this.field.addEventListener("input", () => {
      this.setFind(this.field.value);
      if (waterfall.selected && !this.#matches(waterfall.selected)) this.#find(1);
      this.update();
      onFind();
    });
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.#find(event.shiftKey ? -1 : 1);
      else if (event.key === "Escape" || event.key === "ArrowDown") waterfall.focus();
      else return;
      event.preventDefault();
    });
    this.keys = {
      "/": () => this.field.select(),
      n: () => this.#find(1),
      N: () => this.#find(-1),
      e: () => this.#jump(1, isFailure, "No errors"),
      E: () => this.#jump(-1, isFailure, "No errors"),
      r: () => this.#jump(1, isRetried, "No retries"),
      R: () => this.#jump(-1, isRetried, "No retries"),
      "-": () => waterfall.foldAll(true),
      "+": () => waterfall.foldAll(false),
      "=": () => waterfall.foldAll(false),
      z: () => {
        waterfall.toggleZoom();
        this.update();
      },
    };
    const control = (text, key) =>
      button(text, this.keys[key], { title: `Key: ${key}`, "aria-keyshortcuts": key === "+" ? "Plus" : key });
    this.nextError = control("Next error", "e");
    this.nextRetry = control("Next retry", "r");
    this.zoom = control("Zoom", "z");
    this.element = el(
      "div.toolbar",
      el("div.find", { role: "search" }, this.field, this.#tally),
      el("div.joined", this.nextError, this.nextRetry),
      el("div.joined", control("Collapse", "-"), control("Expand", "+")),
      this.zoom,
    );
  }

  setFind(text) {
    if (this.field.value !== text) this.field.value = text;
    // Escaped, so that the text is literal; an expression is how to ignore case and keep positions.
    const literal = text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.waterfall.highlight(literal ? new RegExp(literal, "iu") : null);
  }

  update() {
    const { tree, selected, pattern, zoomed } = this.waterfall;
    this.nextError.disabled = !tree.rows.some(isFailure);
    this.nextRetry.disabled = !tree.rows.some(isRetried);
    setAttributes(this.zoom, { "aria-pressed": zoomed });
    setText(this.#tally, pattern ? tally(tree.rows.filter(this.#matches), selected) : "");
  }

  #matches = (row) => matchIn(row, this.waterfall.pattern) !== undefined;

  #find(direction) {
    this.#jump(direction, this.#matches, "", "move");
  }

  #jump(direction, test, otherwise, how = "jump") {
    const { tree, selected } = this.waterfall;
    const row = selected && tree.seek(selected, direction, test);
    if (!row) return announce(otherwise);
    this.waterfall.choose(row, how);
  }
}

function tally(matches, selected) {
  if (!matches.length) return "No match";
  const place = matches.indexOf(selected) + 1;
  return place ? `${number(place)} of ${number(matches.length)}` : `${number(matches.length)} found`;
}
