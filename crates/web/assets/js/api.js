// The server's answers. A screen names what it shows with `watch`, and that is polled until no screen names it.

import { token } from "./token.js";

const POLL_MS = 2000;
const LONGEST_REQUEST_MS = 30_000;

/**
 * `status` is 0 if the server was not reached.
 * @typedef {{ status: number, finding: Finding }} Failure
 */

/**
 * `data` is the last good answer, and `at` is when the cluster gave it.
 * @template T
 * @typedef {{ data?: T, at?: number, failure?: Failure }} Resource
 */

/** @typedef {Resource<unknown> & { etag?: string, isShown: boolean, wake?: () => void }} Watched */

/** @type {Map<string, Watched>} */
const watched = new Map();

/** Sends "change" whenever the page should be drawn again. */
export const updates = new EventTarget();

export function redraw() {
  updates.dispatchEvent(new Event("change"));
}

/**
 * @template T
 * @param {string} path
 * @returns {Resource<T>}
 */
export function watch(path) {
  const resource = watched.get(path) ?? { isShown: true };
  resource.isShown = true;
  if (!watched.has(path)) {
    watched.set(path, resource);
    poll(path, resource);
  }
  return /** @type {Resource<T>} */ (resource);
}

/** Ends the polling of whatever the last drawing did not watch. */
export function dropUnwatched() {
  for (const [path, resource] of watched) {
    if (!resource.isShown) watched.delete(path);
    resource.isShown = false;
  }
}

export function pollNow() {
  for (const resource of watched.values()) resource.wake?.();
}

/**
 * Whether the way to the cluster has failed, so that older data is still the best there is.
 * @param {Failure | undefined} failure
 */
export function isOutage(failure) {
  return failure !== undefined && (failure.status === 0 || failure.status === 401 || failure.status >= 500);
}

/** The oldest data on the screen that could not be renewed. */
export function stalest() {
  const stale = [...watched.values()].filter((it) => it.data !== undefined && isOutage(it.failure));
  return stale.sort((a, b) => (a.at ?? 0) - (b.at ?? 0))[0];
}

/**
 * @param {string} path
 * @param {Watched} resource
 */
async function poll(path, resource) {
  do {
    if (!document.hidden || resource.at === undefined) {
      await renew(path, resource);
      redraw();
    }
    await new Promise((resolve) => {
      resource.wake = () => resolve(undefined);
      setTimeout(resolve, POLL_MS);
    });
  } while (watched.get(path) === resource);
}

/**
 * @param {string} path
 * @param {Watched} resource
 */
async function renew(path, resource) {
  const reply = await send(path, { headers: resource.etag ? { "If-None-Match": resource.etag } : {} });
  if ("finding" in reply) {
    resource.failure = reply;
    if (!isOutage(reply)) Object.assign(resource, { data: undefined, etag: undefined });
    return;
  }
  if (reply.data !== undefined) Object.assign(resource, { data: reply.data, etag: reply.headers.get("ETag") });
  Object.assign(resource, { failure: undefined, at: Date.now() - 1000 * Number(reply.headers.get("Age")) });
}

/**
 * @param {string} path
 * @param {{ method?: string, headers: Record<string, string>, body?: string }} request
 * @returns {Promise<Failure | { data: unknown, headers: Headers }>}
 */
async function send(path, request) {
  try {
    const reply = await fetch(`/api/${path}`, {
      ...request,
      headers: { ...request.headers, Authorization: `Bearer ${token()}` },
      signal: AbortSignal.timeout(LONGEST_REQUEST_MS),
    });
    const data = reply.headers.get("Content-Type") === "application/json" ? await reply.json() : undefined;
    if (reply.ok || reply.status === 304) return { data, headers: reply.headers };
    /** @type {Finding[]} */
    const findings = data?.findings ?? [];
    const finding = findings.find((it) => it.level === "ERROR");
    return { status: reply.status, finding: finding ?? problem("this address is not valid") };
  } catch {
    return { status: 0, finding: problem("`cluster web` does not answer", "see whether it still runs") };
  }
}

/**
 * @param {string} message
 * @param {string} [remedy]
 * @returns {Finding}
 */
function problem(message, remedy) {
  return { level: "ERROR", code: "", message, remedy };
}

/**
 * Returns the failure, or else the findings of the change's report.
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Failure | Finding[]>}
 */
export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const reply = await send(path, { method: "POST", headers, body: JSON.stringify(body) });
  pollNow();
  return "finding" in reply ? reply : /** @type {{ findings: Finding[] }} */ (reply.data).findings;
}
