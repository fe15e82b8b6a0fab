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
