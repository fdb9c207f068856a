// All that chooses what a screen shows is in its address, so a reload shows the same.

import { redraw } from "./api.js";

/** The parts of the path, as in ["jobs", "7"]. */
export function place() {
  const parts = location.pathname.split("/").filter(Boolean);
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return parts;
  }
}

/** @param {string} name */
export function setting(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/**
 * Changes the query. A list goes back to its first page unless `changes` has `page`.
 * @param {Record<string, string>} changes
 */
export function choose(changes) {
  const address = new URL(location.href);
  for (const [name, value] of Object.entries({ page: "", ...changes })) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
  redraw();
}

/** Makes links change the screen without loading the page again. */
export function followLinks() {
  addEventListener("popstate", redraw);
  addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.href !== location.href) history.pushState(null, "", link.href);
    redraw();
    scrollTo(0, 0);
    if (!link.closest("nav")) document.querySelector("main")?.focus({ preventScroll: true });
  });
}
