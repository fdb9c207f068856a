// What `doctor` finds, the config with its revisions, and the runs.

import { h } from "../../vendor/preact.js";
import { post, redraw, watch } from "../api.js";
import { capitalised, duration, moment } from "../format.js";
import { choose, setting } from "../router.js";
import { longTable, table } from "../table.js";
import { badge, button, empty, finding, heading, link, loaded, muted, panel } from "../widgets.js";

let isExamining = false;

/** @param {Session} session */
export function cluster(session) {
  if (!session.is_admin) {
    return [heading("Cluster"), empty(`This screen is for admins, and ${session.user} has no sudo on the controller.`)];
  }
  const runs = loaded(watch("runs"), (/** @type {Timeline[]} */ all) =>
    all.length > 0 ? table(RUN_COLUMNS, all, (it) => it.id) : empty("This machine has no logs of this cluster."),
  );
  return [heading("Cluster"), doctor(), config(), panel("Runs from this machine", runs)];
}

async function examine() {
  isExamining = true;
  redraw();
  await post("doctor");
  isExamining = false;
  redraw();
}

function doctor() {
  /** @type {import("../api.js").Resource<{ findings: Finding[] }>} */
  const report = watch("doctor");
  const well = h("p", { class: "state" }, badge("good", "Nothing is wrong"));
  return panel(
    "Doctor",
    loaded(report, ({ findings }) => (findings.length > 0 ? findings.map(finding) : well)),
    report.at && muted(`Checked ${duration(Math.max(0, Date.now() - report.at) / 1000)} ago`),
    button(isExamining ? "Checking…" : "Check again", () => isExamining || examine()),
  );
}

function config() {
  const chosen = setting("revision");
  /** @param {{ revisions: RevisionStatus[] }} report */
  const list = ({ revisions }) => {
    const shown = Number(chosen) || revisions.at(-1)?.number;
    /** @type {import("../table.js").Column<RevisionStatus>[]} */
    const columns = [
      {
        title: "Revision",
        cell: ({ number }) =>
          h(
            "button",
            { type: "button", "aria-pressed": number === shown, onClick: () => choose({ revision: String(number) }) },
            number,
          ),
      },
      { title: "Applied", cell: (it) => moment(it.at) },
      { title: "By", cell: (it) => it.by },
      { title: "Changed", cell: (it) => it.changed.join(", "), class: "wraps" },
    ];
    return table(columns, revisions.toReversed(), (it) => String(it.number));
  };
  const text = loaded(
    watch(chosen ? `revisions/${encodeURIComponent(chosen)}` : "config"),
    (/** @type {{ config: string }} */ it) => h("pre", { tabIndex: 0 }, it.config),
  );
  return panel(
    "Config",
    h("div", { class: "config" }, h("div", null, text), h("div", null, loaded(watch("revisions"), list))),
  );
}

/** @param {Timeline} it */
function outcome(it) {
  return badge(
    it.outcome === "done" ? "good" : it.outcome === "unfinished" ? "waiting" : "bad",
    capitalised(it.outcome),
  );
}

/** @param {number} seconds */
function span(seconds) {
  return seconds < 100 ? `${seconds.toFixed(1)} s` : duration(seconds);
}

/** @type {import("../table.js").Column<Timeline>[]} */
const RUN_COLUMNS = [
  { title: "Command", cell: (it) => link("cluster/runs", it.id, it.command) },
  { title: "Began", cell: (it) => moment(it.began) },
  { title: "Outcome", cell: outcome },
  { title: "Took", cell: (it) => span(it.seconds), class: "number" },
];

/** @param {string} id */
export function run(id) {
  return loaded(watch(`runs/${encodeURIComponent(id)}`), (/** @type {Timeline} */ it) => {
    const percent = (/** @type {number} */ seconds) => `${(100 * seconds) / (it.seconds || 1)}%`;
    /** @type {import("../table.js").Column<Timeline["events"][number]>[]} */
    const columns = [
      { title: "Host", cell: (event) => event.host, order: (event) => event.host ?? "" },
      { title: "What", cell: (event) => event.activity, class: "wraps" },
      {
        title: "Took",
        cell: ({ seconds }) => seconds !== null && span(seconds),
        order: (event) => event.seconds ?? 0,
        class: "number",
      },
      { title: "At", cell: (event) => span(event.at), order: (event) => event.at, class: "number" },
      {
        title: "Timeline",
        cell: ({ at, seconds }) =>
          h(
            "span",
            { class: "track" },
            h("span", { style: { marginLeft: percent(at), width: percent(seconds ?? 0) } }),
          ),
        class: "bar minor timeline",
      },
    ];
    return [
      heading([`Run of ${it.command}`, outcome(it)]),
      h("p", { class: "lead" }, `It began ${moment(it.began)}, and took ${span(it.seconds)}.`),
      h(
        "section",
        { class: "panel" },
        it.events.length > 0 ? longTable(columns, it.events) : empty("It reported no steps."),
      ),
    ];
  });
}
