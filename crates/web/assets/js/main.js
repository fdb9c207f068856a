// The frame of the page. It is drawn whole after each answer and each choice.

import { h, render } from "../vendor/preact.js";
import { dropUnwatched, pollNow, redraw, stalest, updates, watch } from "./api.js";
import { confirmation } from "./changes.js";
import { capitalised, duration } from "./format.js";
import { followLinks, place } from "./router.js";
import { cluster, run } from "./screens/cluster.js";
import { cost } from "./screens/cost.js";
import { gpus } from "./screens/gpus.js";
import { job } from "./screens/job.js";
import { jobs } from "./screens/jobs.js";
import { node } from "./screens/node.js";
import { nodes } from "./screens/nodes.js";
import { usage } from "./screens/usage.js";
import { findToken } from "./token.js";
import { badge, button, empty, loaded, muted, prose } from "./widgets.js";

/** @type {Record<string, string>} */
const SCREENS = { gpus: "GPUs", jobs: "Jobs", nodes: "Nodes", usage: "Usage", cost: "Cost", cluster: "Cluster" };
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/**
 * @param {import("./api.js").Resource<StatusReport>} status
 * @param {Session} session
 */
function screen(status, session) {
  const [name = "gpus", id, runId] = place();
  if (name === "jobs") return id ? job(id, session) : jobs();
  if (name === "usage") return usage();
  if (name === "cost") return loaded(status, (it) => cost(it, session));
  if (name === "cluster") return runId ? run(runId) : cluster(session);
  return loaded(status, (it) => (name === "gpus" ? gpus(it) : id ? node(id, it, session) : nodes(it)));
}

function isDark() {
  return (localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light")) === "dark";
}

function switchTheme() {
  if (isDark() === prefersDark.matches) localStorage.setItem("theme", isDark() ? "light" : "dark");
  else localStorage.removeItem("theme");
  redraw();
}

/** @param {import("./api.js").Resource<unknown> | undefined} stale */
function staleBanner(stale) {
  if (!stale?.failure) return null;
  const { host, message, remedy } = stale.failure.finding;
  const next = stale.failure.status === 401 ? `${capitalised(remedy ?? "")}.` : "The page tries again by itself.";
  return h(
    "p",
    { class: "banner" },
    h("strong", { "aria-live": "off" }, `This is ${duration((Date.now() - (stale.at ?? 0)) / 1000)} old. `),
    prose(`${host ? `${host}: ${message}` : capitalised(message)}. ${next}`),
  );
}

function page() {
  /** @type {[import("./api.js").Resource<Session>, import("./api.js").Resource<StatusReport>]} */
  const [session, status] = [watch("session"), watch("status")];
  const isShutOut = !session.data && session.failure?.status === 401;
  const content = isShutOut
    ? empty("Open the whole address that `cluster web` printed. Its last part is the key to this page.")
    : loaded(session, (it) => screen(status, it));
  const [name = "gpus", id] = place();
  const [stale, title] = [stalest(), status.data?.cluster ?? "cluster"];
  document.title = `${id && name !== "cluster" ? id : SCREENS[name]} · ${title}`;
  const screens = Object.entries(SCREENS).filter(([path]) => path !== "cost" || name === path || status.data?.spending);
  const tabs = screens.map(([path, text]) =>
    h("a", { href: `/${path}`, "aria-current": path === name ? "page" : undefined }, text),
  );
  return [
    h(
      "header",
      { class: "top" },
      h("span", { class: "title" }, h("img", { src: "/assets/icon.svg", alt: "" }), title),
      h("nav", null, tabs),
      h(
        "span",
        { class: "tools" },
        stale || status.failure ? badge("bad", "Not live") : status.data && badge("good", "Live"),
        session.data && muted(`${session.data.user}${session.data.allows_changes ? "" : ", view only"}`),
        button(isDark() ? "Light" : "Dark", switchTheme),
      ),
    ),
    h("div", { role: "alert", class: "banners" }, staleBanner(stale)),
    h("main", { tabIndex: -1 }, h("div", { key: location.pathname }, content)),
    confirmation(),
  ];
}

function draw() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  render(page(), /** @type {HTMLElement} */ (document.getElementById("page")));
  dropUnwatched();
}

await findToken(pollNow);
followLinks();
updates.addEventListener("change", draw);
prefersDark.addEventListener("change", draw);
document.addEventListener("visibilitychange", pollNow);
draw();
