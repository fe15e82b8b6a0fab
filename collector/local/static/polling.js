// Keeps a page fresh, and says so when it cannot.

import { ApiError } from "./api.js";
import { el, emptyState, refill, setText } from "./dom.js";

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

/** What a page shows for its address. It is never left to stand for another address. */
export class Results {
  #asking = null;
  element = el("div.results", el("p.loading", "Loading…"));

  constructor(signal) {
    this.signal = signal;
  }

  /** Polls `refresh(signal, isNew)` in place of the one before. */
  follow(refresh) {
    this.#asking?.abort();
    this.#asking = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#asking.signal]);
    this.element.ariaBusy = "true";
    poll(signal, async () => {
      try {
        return await refresh(signal, this.element.ariaBusy === "true");
      } catch (error) {
        if (!signal.aborted && this.element.ariaBusy) this.#showNothing();
        throw error;
      }
    });
  }

  /** As `refill`. */
  show(facts, build) {
    this.element.ariaBusy = null;
    refill(this.element, facts, build);
  }

  #showNothing() {
    refill(this.element, "unloaded", () =>
      emptyState("Not loaded", el("p", "It will be once the server answers.")),
    );
  }
}
