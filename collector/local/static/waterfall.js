// The tree of rows: selection, folding, keys, and drawing only the rows in view.

import { el, setAttributes } from "./dom.js";
import { Scale, drawAxis } from "./scale.js";
import { RowView } from "./waterfall-row.js";

const ROW_HEIGHT = 28;
// On a phone a name has a line to itself, above its notes and its bar.
const PHONE = matchMedia("(max-width: 520px)");
const PHONE_ROW_HEIGHT = 44;
const SPARE_ROWS = 8;
// A step with more attempts starts collapsed, so that it does not bury its siblings.
const MANY_ATTEMPTS = 20;

export class Waterfall {
  tree = null;
  selected = null;
  pattern = null;
  #now = null;
  #zoom = null;
  #visible = [];
  #collapsed = new Map();
  // The row that was selected until folding hid it. Unfolding selects it again.
  #hidden = null;
  #views = new Map();
  #ticks = el("div.ticks");
  #axis = el(
    "div.axis",
    { "aria-hidden": true },
    el("span", "Step"),
    el("span.took", "Duration"),
    this.#ticks,
  );
  #rows = el("div.rows", { role: "none" });
  #scroller = el("div.scroller", { role: "tree", tabindex: 0, "aria-label": "Steps" }, this.#rows);
  element = el("div.waterfall", this.#axis, this.#scroller);

  constructor(signal, { onChoose, onEnter }) {
    this.onChoose = onChoose;
    this.onEnter = onEnter;
    this.#scroller.addEventListener("scroll", () => this.#draw(), { passive: true });
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#scroller.addEventListener("click", (event) => this.#onClick(event));
    PHONE.addEventListener("change", () => this.tree && this.#afterFolding(), { signal });
    const resizes = new ResizeObserver(() => this.#draw());
    resizes.observe(this.#scroller);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  get zoomed() {
    return this.#zoom !== null;
  }

  get #rowHeight() {
    return PHONE.matches ? PHONE_ROW_HEIGHT : ROW_HEIGHT;
  }

  focus() {
    this.#scroller.focus({ preventScroll: true });
  }

  show(tree, now) {
    this.#now = now;
    if (tree === this.tree) return this.#draw();
    const { scrollTop } = this.#scroller;
    const topIndex = Math.floor(scrollTop / this.#rowHeight);
    const top = this.#visible[topIndex];
    const same = (row) => row && tree.find(row.path, row.attempt?.attempt);
    this.tree = tree;
    this.selected = same(this.selected) ?? tree.rows[0] ?? null;
    for (const row of tree.rows) {
      if (row.kind !== "retried" || this.#collapsed.has(row.key)) continue;
      this.#collapsed.set(row.key, row.children.length > MANY_ATTEMPTS);
    }
    this.#hidden = same(this.#hidden);
    this.#unfoldTo(this.selected);
    this.#layOut();
    // Rows that arrive above the ones being read must not push them away.
    const moved = this.#visible.indexOf(same(top)) - topIndex;
    if (scrollTop > 0 && moved > 0) this.#scroller.scrollTop = scrollTop + moved * this.#rowHeight;
    this.#draw();
  }

  highlight(pattern) {
    this.pattern = pattern;
    this.#draw();
  }

  /** Selects on the reader's behalf. `how` is "move", "jump" or "click". */
  choose(row, how) {
    this.select(row, how);
    this.onChoose(row, how);
  }

  select(row, how) {
    if (!row) return;
    if (row !== this.selected) this.#hidden = null;
    this.selected = row;
    if (this.#unfoldTo(row)) this.#layOut();
    const top = this.#visible.indexOf(row) * this.#rowHeight;
    const { scrollTop, clientHeight } = this.#scroller;
    const nearest = Math.min(top, Math.max(scrollTop, top + this.#rowHeight - clientHeight));
    const far = Math.abs(nearest - scrollTop) > this.#rowHeight;
    this.#scroller.scrollTop = far && how !== "click" ? top - clientHeight / 2 : nearest;
    this.#draw();
  }

  move(by) {
    const index = this.#visible.indexOf(this.selected) + by;
    const row = this.#visible[Math.max(0, Math.min(this.#visible.length - 1, index))];
    if (row) this.choose(row, "move");
  }

  /** The top rows stay open: a lone root would show nothing. */
  foldAll(collapsed) {
    for (const row of this.tree.rows) {
      if (row.children.length) this.#collapsed.set(row.key, collapsed && row.level > 0);
    }
    this.#afterFolding();
    this.select(this.selected, "move");
  }

  toggleZoom() {
    const row = this.selected;
    const end = row?.state === "running" ? (this.#now ?? this.tree.end) : row?.reach;
    this.#zoom = this.#zoom || !row ? null : [row.start, end];
    this.#draw();
  }

  #isCollapsed = (row) => this.#collapsed.get(row.key) === true;

  #unfoldTo(row) {
    let changed = false;
    for (let above = row?.parent; above; above = above.parent) {
      changed ||= this.#isCollapsed(above);
      this.#collapsed.set(above.key, false);
    }
    return changed;
  }

  #toggle(row) {
    if (!row.children.length) return;
    this.#collapsed.set(row.key, !this.#isCollapsed(row));
    this.#afterFolding();
  }

  #afterFolding() {
    this.#layOut();
    const wanted = this.#hidden ?? this.selected;
    let shown = wanted;
    for (let above = shown?.parent; above; above = above.parent) if (this.#isCollapsed(above)) shown = above;
    if (shown === this.selected) this.#draw();
    else this.choose(shown, "move");
    this.#hidden = shown === wanted ? null : wanted;
  }

  #layOut() {
    this.#visible = this.tree.visible(this.#isCollapsed);
    this.#rows.style.height = `${this.#visible.length * this.#rowHeight}px`;
    this.element.style.setProperty("--row-height", `${this.#rowHeight}px`);
  }

  #draw() {
    if (!this.tree) return;
    const { scrollTop, clientHeight } = this.#scroller;
    const [from, to] = this.#zoom ?? [Math.min(this.tree.start, this.tree.end), this.#now ?? this.tree.end];
    const scale = new Scale(from, to, this.#now);
    drawAxis(this.#ticks, this.element, scale);

    const first = Math.max(0, Math.floor(scrollTop / this.#rowHeight) - SPARE_ROWS);
    const last = Math.min(
      this.#visible.length,
      Math.ceil((scrollTop + clientHeight) / this.#rowHeight) + SPARE_ROWS,
    );
    const indexes = Array.from({ length: last - first }, (_, offset) => first + offset);
    // The selected row stays in the page when out of view, as screen readers are pointed at it.
    const selectedIndex = this.#visible.indexOf(this.selected);
    if (selectedIndex >= last) indexes.push(selectedIndex);
    else if (selectedIndex >= 0 && selectedIndex < first) indexes.unshift(selectedIndex);

    const views = new Map();
    for (const index of indexes) {
      const row = this.#visible[index];
      const view = this.#views.get(row.key) ?? new RowView();
      const look = {
        selected: row === this.selected,
        collapsed: this.#isCollapsed(row),
        pattern: this.pattern,
        hasServices: this.tree.services.size > 1,
        shared: this.tree.shared.get(row.name),
      };
      view.show(row, index * this.#rowHeight, scale, look);
      views.set(row.key, view);
    }
    this.#mount(views);
    setAttributes(this.#scroller, { "aria-activedescendant": views.get(this.selected?.key)?.element.id });
  }

  // Rows that stay are not moved, since that would swallow a click that had begun on one.
  #mount(views) {
    for (const [key, view] of this.#views) if (!views.has(key)) view.element.remove();
    let next = this.#rows.firstChild;
    for (const { element } of views.values()) {
      if (element === next) next = next.nextSibling;
      else this.#rows.insertBefore(element, next);
    }
    this.#views = views;
  }

  #onClick({ target }) {
    const view = [...this.#views.values()].find(({ element }) => element.contains(target));
    if (!view) return;
    if (target.matches(".twisty") && view.row.children.length) this.#toggle(view.row);
    else this.choose(view.row, "click");
  }

  #onKey(event) {
    const row = this.selected;
    if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.max(1, Math.floor(this.#scroller.clientHeight / this.#rowHeight) - 1);
    const open = row.children.length > 0 && !this.#isCollapsed(row);
    const action = {
      ArrowDown: () => this.move(1),
      ArrowUp: () => this.move(-1),
      PageDown: () => this.move(page),
      PageUp: () => this.move(-page),
      Home: () => this.move(-Infinity),
      End: () => this.move(Infinity),
      ArrowRight: () => (open ? this.move(1) : this.#toggle(row)),
      ArrowLeft: () => (open ? this.#toggle(row) : row.parent && this.choose(row.parent, "move")),
      " ": () => this.#toggle(row),
      Enter: this.onEnter,
    }[event.key];
    if (!action) return;
    event.preventDefault();
    // These keys work from the row that is seen to be selected.
    this.#hidden = null;
    action();
  }
}
