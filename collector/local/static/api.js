// Requests to the server, and the token that they carry.

const TOKEN_KEY = "otel-bridge.token";
const TIMEOUT_MS = 30_000;

/** `status` is 0 when there was no answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let token = null;
try {
  token = sessionStorage.getItem(TOKEN_KEY);
} catch {
  // With storage blocked, the token lasts until the page is reloaded.
}

let clockOffsetMs = 0;
/** The server's clock, to a second. This machine's may be wrong by much more. */
export const serverNow = () => Date.now() + clockOffsetMs;

export const hasToken = () => token !== null;

export function setToken(entered) {
  // A header is bytes, and fetch throws on a character above U+00FF.
  token = String.fromCharCode(...new TextEncoder().encode(entered));
  try {
    sessionStorage.setItem(TOKEN_KEY, token);
  } catch {
    // As above.
  }
}

/** `route` is the segments after /v1. The URL is relative, so a proxy may serve us under a prefix. */
export async function get(route, query, signal) {
  const url = new URL(["v1", ...route.map(encodeURIComponent)].join("/"), location.href);
  url.search = new URLSearchParams(query);
  let response, body;
  try {
    response = await fetch(url, {
      headers: hasToken() ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    clockOffsetMs = Date.parse(response.headers.get("Date")) - Date.now() || 0;
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    if (!response || response.ok) throw new ApiError(0, "The server is not answering.");
  }
  signal.throwIfAborted();
  if (response.ok) return body;
  throw new ApiError(response.status, `The server said: ${body?.error?.message ?? response.status}.`);
}

export function nullIfAbsent(error) {
  if (error.status === 404) return null;
  throw error;
}
