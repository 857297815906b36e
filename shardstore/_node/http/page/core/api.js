// Requests to the node. Paths are relative, so the page also works below a proxy's prefix.

const TOKEN = "shardstore-token";
const TIMEOUT_MILLISECONDS = 10_000;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A status of 0 means that the node gave no answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let token = withStorage((storage) => storage.getItem(TOKEN));

export const hasToken = () => Boolean(token);

export function setToken(given) {
  token = given;
  withStorage((storage) => (given ? storage.setItem(TOKEN, given) : storage.removeItem(TOKEN)));
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // where storage is blocked, the token lasts until a reload
  }
}

/** An integer that a double would round comes as a string, as bigints do. */
export function parseExactly(text) {
  const quoted = (piece) =>
    /^-?\d{16,}$/.test(piece) && !Number.isSafeInteger(+piece) ? `"${piece}"` : piece;
  return JSON.parse(/[:,[] ?-?\d{16}/.test(text) ? text.replace(STRING_OR_NUMBER, quoted) : text);
}

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null);
  return new URLSearchParams(given).toString();
}

/** `parameters` is an object, or a finished query. */
export async function request(route, parameters, signal) {
  const query = typeof parameters === "string" ? parameters : queryOf(parameters);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(`v1/${route}${query && "?"}${query}`, { headers, signal, cache: "no-store" });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, refusal.message ?? `the answer had status ${reply.status}.`);
}

export async function get(route, parameters = {}, signal = new AbortController().signal) {
  const either = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MILLISECONDS)]);
  try {
    return parseExactly(await (await request(route, parameters, either)).text());
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, "the node does not answer.");
  }
}
