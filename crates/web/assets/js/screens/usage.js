// The hours that jobs have had, by person and by day, and what each person has on the disks.

import { h } from "../../vendor/preact.js";
import { watch } from "../api.js";
import { Chart } from "../chart.js";
import { number, size } from "../format.js";
import { setting } from "../router.js";
import { longTable, table } from "../table.js";
import { empty, finding, heading, loaded, meter, panel, select } from "../widgets.js";

/** @typedef {import("../api.js").Resource<{ usage: UsageRow[] }>} Usage */

export function usage() {
  const days = encodeURIComponent(setting("days") || "30");
  const [field, unit] = /** @type {["gpu_hours" | "cpu_hours", string]} */ (
    setting("of") === "cpus" ? ["cpu_hours", "CPU hours"] : ["gpu_hours", "GPU hours"]
  );
  /** @type {[Usage, Usage]} */
  const [people, dates] = [watch(`usage?by=user&days=${days}`), watch(`usage?by=day&days=${days}`)];
  /** @param {UsageRow[]} rows */
  const panels = (rows) => [
    panel(
      `${unit} by day`,
      loaded(dates, (it) => byDay(it.usage, field, unit)),
    ),
    panel(`${unit} by person`, byPerson(rows, field, unit)),
  ];
  return [
    heading(
      "Usage",
      select("Count", "of", [
        ["", "GPU hours"],
        ["cpus", "CPU hours"],
      ]),
      select("Period", "days", [
        ["7", "Last 7 days"],
        ["", "Last 30 days"],
        ["90", "Last 90 days"],
        ["365", "Last year"],
      ]),
    ),
    loaded(people, (it) => (it.usage.length > 0 ? panels(it.usage) : empty("No job ran in this period."))),
    panel("Disk space by person", disks()),
  ];
}

function disks() {
  /** @type {import("../api.js").Resource<{ disk: DiskUse[], findings: Finding[] }>} */
  const report = watch("usage/disk");
  /** @type {import("../table.js").Column<DiskUse>[]} */
  const columns = [
    { title: "Directory", cell: (row) => row.path, order: (row) => row.path },
    { title: "Person", cell: (row) => row.user, order: (row) => row.user },
    { title: "Used", cell: (row) => size(row.used_mib), order: (row) => row.used_mib, class: "number" },
    { title: "Quota", cell: (row) => (row.quota_mib === null ? "" : size(row.quota_mib)), class: "number" },
    { title: "Added in a day", cell: (row) => size(row.grown_mib), order: (row) => row.grown_mib, class: "number" },
  ];
  return loaded(report, (it) => [
    it.findings.map(finding),
    it.disk.length > 0 ? longTable(columns, it.disk) : empty("Nobody has files in the homes or the shares."),
  ]);
}

/**
 * @param {UsageRow[]} rows
 * @param {"gpu_hours" | "cpu_hours"} field
 * @param {string} unit
 */
function byDay(rows, field, unit) {
  const values = rows.map((row) => row[field]);
  const summary = `${number(values.reduce((sum, value) => sum + value, 0))} ${unit} in all`;
  const lines = [{ label: unit, times: rows.map((row) => Date.parse(row.day ?? "") / 1000), values }];
  /** @type {import("../table.js").Column<UsageRow>[]} */
  const columns = [
    { title: "Day", cell: (row) => row.day },
    { title: unit, cell: (row) => number(row[field]), class: "number" },
    { title: "Jobs", cell: (row) => number(row.jobs), class: "number" },
  ];
  return [
    h(
      "div",
      { class: "charts" },
      h("div", null, h("h3", null, summary), h(Chart, { summary, unit: " h", isByDay: true, lines })),
    ),
    h("details", null, h("summary", null, "The same as a table"), table(columns, rows)),
  ];
}

/**
 * @param {UsageRow[]} rows
 * @param {"gpu_hours" | "cpu_hours"} field
 * @param {string} unit
 */
function byPerson(rows, field, unit) {
  const sorted = rows.toSorted((a, b) => b[field] - a[field]);
  const most = sorted[0]?.[field] || 1;
  /** @type {import("../table.js").Column<UsageRow>[]} */
  const columns = [
    { title: "Person", cell: (row) => row.user, order: (row) => row.user ?? "" },
    {
      title: unit,
      cell: (row) => meter(row[field] / most, number(row[field])),
      order: (row) => row[field],
      class: "bar",
    },
    { title: "Jobs", cell: (row) => number(row.jobs), order: (row) => row.jobs, class: "number" },
  ];
  return longTable(columns, sorted);
}
