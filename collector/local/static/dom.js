// Building elements. Strings only ever become text nodes, so no data is read as markup.

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

/** An override would show the text after it backwards, so it is shown by its code instead. */
export const legible = (text) =>
  text.replace(/[\u202d\u202e]/g, (mark) => `⟨U+${mark.charCodeAt(0).toString(16).toUpperCase()}⟩`);

/** `el("a.wide", {href, onclick}, ...children)`. The attributes are optional, and empty children are skipped. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) setAttributes(element, children.shift());
  return fill(element, ...children);
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === null || value === undefined) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
}

export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter(isShown);
  element.replaceChildren(...shown.map((child) => (typeof child === "string" ? legible(child) : child)));
  return element;
}

const shownFor = new WeakMap();

/** Rebuilds only when `facts` differ, so that polling does not disturb focus or selected text. */
export function refill(element, facts, build) {
  const signature = JSON.stringify(facts);
  if (shownFor.get(element) === signature) return;
  shownFor.set(element, signature);
  const key = element.contains(document.activeElement) && focusKey();
  fill(element, build());
  // Failing the same control, the first one keeps the reader's place.
  if (key) (keyed(element, key) ?? element.querySelector("a[href]"))?.focus({ preventScroll: true });
}

// A key names a control from one drawing to the next.
const keyOf = (element) => element.dataset.key ?? element.getAttribute("href") ?? undefined;

export const focusKey = () => keyOf(document.activeElement);

export function keyed(root, key) {
  return [...root.querySelectorAll("a[href], [data-key]")].find((each) => keyOf(each) === key);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function button(label, onclick, attributes = {}) {
  return el("button", { type: "button", onclick, ...attributes }, label);
}

export function notice(lead, ...rest) {
  return el("p.notice", el("strong", lead), " ", rest);
}

export function emptyState(title, ...body) {
  return el("section.empty", el("h2", title), body);
}

export function announce(text) {
  document.getElementById("announcer").textContent = text;
}
