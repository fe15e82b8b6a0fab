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

/** As the server requires of its own. Another may be impossible to send, and so never be refused. */
export const canBeToken = (text) => /^[ -~]{1,8000}$/.test(text ?? "");

let token = null;
try {
  token = sessionStorage.getItem(TOKEN_KEY);
} catch {
  // With storage blocked, the token lasts until the page is reloaded.
}

let clockOffsetMs = 0;
/** The server's clock, to a second. This machine's may be wrong by much more. */
export const serverNow = () => Date.now() + clockOffsetMs;

export const hasToken = () => canBeToken(token);

export function setToken(entered) {
  token = entered;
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

/** Only an edited address is refused, and asking again would not help. */
export function refusalOf(error) {
  if (error.status !== 400) throw error;
  return { refusal: error.message };
}

export function nullIfAbsent(error) {
  if (error.status === 404) return null;
  throw error;
}
