// Keeps a page fresh, and says so when it cannot.

import { ApiError } from "./api.js";
import { setText } from "./dom.js";

const RETRY_MS = 2000;

export function showTrouble(text) {
  setText(document.getElementById("trouble"), text);
}

/** Calls `refresh` until `signal` aborts. Each call returns the pause before the next, in milliseconds. */
export async function poll(signal, refresh) {
  while (!signal.aborted) {
    let pause = RETRY_MS;
    try {
      pause = await refresh();
      showTrouble("");
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return void dispatchEvent(new Event("tokenneeded"));
      if (!(error instanceof ApiError)) reportError(error);
      showTrouble(`${error.message} This page may be out of date, and will keep trying.`);
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}
