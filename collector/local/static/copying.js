// Getting a value out of the page.

import { announce, button, el } from "./dom.js";

export function copyButton(what, text, label = "Copy") {
  const control = button(label, copy, { class: "quiet", "aria-label": `Copy ${what}` });
  async function copy() {
    control.textContent = (await toClipboard(text)) ? "Copied" : "Not copied";
    announce(`${control.textContent}: ${what}`);
    setTimeout(() => (control.textContent = label), 1500);
  }
  return control;
}

async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers withhold that API from plain HTTP on any host but loopback.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", supply);
    return copied;
  }
}

export function save(fileName, content) {
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}
