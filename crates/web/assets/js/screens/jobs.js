// The queue, and the jobs that have ended.

import { h } from "../../vendor/preact.js";
import { watch } from "../api.js";
import { capitalised, count, duration, moment } from "../format.js";
import { setting } from "../router.js";
import { compare, longTable } from "../table.js";
import { badge, empty, freeText, heading, link, loaded, matches, muted, prose, search, select } from "../widgets.js";

/** @type {Record<string, [import("../widgets.js").Tone, string]>} */
const STATES = {
  pending: ["waiting", "Waiting"],
  configuring: ["waiting", "Starting"],
  running: ["busy", "Running"],
  completing: ["busy", "Ending"],
  completed: ["good", "Done"],
  failed: ["bad", "Failed"],
  timeout: ["bad", "Out of time"],
  out_of_memory: ["bad", "Out of memory"],
  node_fail: ["bad", "Node failed"],
};

/** @type {Record<string, (job: JobRecord) => boolean>} */
const FILTERS = {
  running: (job) => !job.has_ended && job.state !== "pending",
  waiting: (job) => job.state === "pending",
  ended: (job) => job.has_ended,
  failed: (job) => STATES[job.state]?.[0] === "bad",
};

/** @param {JobRecord} job */
export function jobState(job) {
  return job.is_held
    ? badge("warning", "Held")
    : badge(...(STATES[job.state] ?? ["plain", capitalised(job.state.replaceAll("_", " "))]));
}

/**
 * Why it waits, how long it has left, or how it ended.
 * @param {JobRecord} job
 */
export function outlook(job) {
  if (job.has_ended) return `Ended ${moment(job.ended)}${job.exit_status ? ` with status ${job.exit_status}` : ""}`;
  if (job.explanation === null)
    return job.seconds_left === null ? "No time limit" : `${duration(job.seconds_left)} left`;
  const start =
    job.starts_in_seconds === null ? "" : `; it should start in ${duration(Math.max(60, job.starts_in_seconds))}`;
  return prose(capitalised(job.explanation) + start);
}

/** @param {JobRecord} job */
function stage(job) {
  return job.has_ended ? 2 : job.state === "pending" ? 1 : 0;
}

/** @type {import("../table.js").Column<JobRecord>[]} */
export const JOB_COLUMNS = [
  { title: "Job", cell: (job) => link("jobs", job.id, freeText(job.id)), order: (job) => job.number },
  { title: "Name", cell: (job) => freeText(job.name), order: (job) => job.name },
  { title: "User", cell: (job) => job.user, order: (job) => job.user },
  { title: "State", cell: jobState, order: (job) => `${stage(job)} ${job.state}` },
  { title: "GPUs", cell: (job) => job.gpus || muted("–"), order: (job) => job.gpus, class: "number" },
  { title: "CPUs", cell: (job) => job.cpus, order: (job) => job.cpus, class: "number minor" },
  { title: "Where", cell: (job) => freeText(job.nodes || job.partition), order: (job) => job.nodes, class: "minor" },
  {
    title: "Ran",
    cell: (job) => job.started && duration(job.seconds_run),
    order: (job) => job.seconds_run,
    class: "number",
  },
  {
    title: "Outlook",
    cell: outlook,
    order: (job) => job.ended ?? job.seconds_left ?? job.starts_in_seconds ?? Number.MAX_VALUE,
    class: "wraps",
  },
];

/**
 * Those that run, those that wait in their order, and then the last to end.
 * @param {JobRecord} a
 * @param {JobRecord} b
 */
function usualOrder(a, b) {
  const rank = (/** @type {JobRecord} */ job) => (stage(job) === 1 ? job.priority : job.ended) ?? 0;
  return stage(a) - stage(b) || rank(b) - rank(a) || a.number - b.number;
}

export function jobs() {
  const show = setting("show");
  /** @type {import("../api.js").Resource<JobRecord[]>} */
  const queue = watch("jobs");
  /** @type {import("../api.js").Resource<JobRecord[]> | undefined} */
  const history = show === "ended" || show === "failed" ? watch("ended-jobs") : undefined;
  const all = [...new Map([...(history?.data ?? []), ...(queue.data ?? [])].map((job) => [job.id, job])).values()];
  const choices = (/** @type {string[]} */ values) => [...new Set(values)].sort(compare).map((it) => [it]);
  const [words, user, partition] = [setting("q"), setting("user"), setting("partition")];
  const chosen = all
    .filter(FILTERS[show] ?? ((job) => !job.has_ended))
    .filter((job) => (!user || job.user === user) && (!partition || job.partition.split(",").includes(partition)))
    .filter((job) => matches([job.id, job.name, job.user, job.nodes], words))
    .sort(usualOrder);
  const none =
    show || words || user || partition
      ? "No job fits that."
      : "The queue is empty. `sbatch` or `cluster shell` starts a job.";
  return [
    heading(
      "Jobs",
      search("Id, name, person or node"),
      select("Show", "show", [
        ["", "In the queue"],
        ["running", "Running"],
        ["waiting", "Waiting"],
        ["ended", "Ended"],
        ["failed", "Failed"],
      ]),
      select("User", "user", [["", "Everyone"], ...choices(all.map((job) => job.user))]),
      select("Partition", "partition", [
        ["", "All partitions"],
        ...choices(all.flatMap((job) => job.partition.split(","))),
      ]),
    ),
    h(
      "section",
      { class: "panel" },
      loaded(queue, () => (chosen.length > 0 ? longTable(JOB_COLUMNS, chosen, (job) => job.id) : empty(none))),
      history &&
        loaded(history, () =>
          h("p", { class: "note" }, `${count(chosen.length, "job")}, out of the last 2,000 to end within 7 days.`),
        ),
    ),
  ];
}
