// Single-key shortcuts, which stand aside for typing, the browser's own keys and an open dialog.

export function shortcuts(signal, actions) {
  const onKey = (event) => {
    const typing = event.target.matches("input:not([type=checkbox]), select, textarea");
    const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (typing || modified || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
  document.addEventListener("keydown", onKey, { signal });
}

/** Actions that move the focus among `rows()`, to each one's first link. `above` comes before them all. */
export function rowKeys(rows, above) {
  const move = (by) => () => {
    const shown = [...rows()].filter((row) => row.checkVisibility());
    const next = shown.findIndex((row) => row.contains(document.activeElement)) + by;
    (next < 0 ? above : (shown[next]?.querySelector("a") ?? shown[next]))?.focus();
  };
  return { j: move(1), ArrowDown: move(1), k: move(-1), ArrowUp: move(-1) };
}
