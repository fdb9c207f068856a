// All nodes, the shares and the reservations.

import { h } from "../../vendor/preact.js";
import { nodeState } from "../cards.js";
import { moment, size } from "../format.js";
import { setting } from "../router.js";
import { longTable, table } from "../table.js";
import {
  badge,
  empty,
  finding,
  freeText,
  heading,
  link,
  matches,
  meter,
  muted,
  panel,
  search,
  select,
} from "../widgets.js";

const MOST_FINDINGS = 5;

/** @param {NodeStatus} node */
export function cardTypes(node) {
  return Object.entries(node.gpu_types)
    .map(([type, amount]) => `${amount} × ${type}`)
    .join(", ");
}

/** @param {NodeStatus} node */
function isOutOfService(node) {
  return node.roles.includes("compute") && !node.takes_jobs;
}

/** @type {import("../table.js").Column<NodeStatus>[]} */
const COLUMNS = [
  { title: "Node", cell: (node) => link("nodes", node.name), order: (node) => node.name },
  { title: "State", cell: nodeState, order: (node) => node.state },
  {
    title: "CPUs held",
    cell: ({ cpus, cpus_in_use }) => (cpus ? meter(cpus_in_use / cpus, `${cpus_in_use} / ${cpus}`) : muted("–")),
    order: (node) => node.cpus_in_use,
  },
  { title: "GPUs", cell: (node) => cardTypes(node) || muted("–"), order: (node) => node.gpus },
  {
    title: "Memory",
    cell: (node) => (node.memory_mib ? size(node.memory_mib) : muted("–")),
    order: (node) => node.memory_mib,
    class: "number minor",
  },
  { title: "Partitions", cell: (node) => node.partitions.join(", "), class: "minor" },
  { title: "Instance", cell: ({ instance }) => instance && `${instance.type}, ${instance.state}` },
  { title: "Why it is out of service", cell: (node) => node.reason && h("bdi", null, node.reason), class: "wraps" },
];

/** @param {StatusReport} status */
export function nodes(status) {
  const [words, show] = [setting("q"), setting("show")];
  const chosen = status.nodes
    .filter((node) => !show || isOutOfService(node))
    .filter((node) => matches([node.name, node.reason, cardTypes(node), ...node.partitions], words))
    .sort((a, b) => Number(isOutOfService(b)) - Number(isOutOfService(a)));
  const columns = COLUMNS.filter((it) => it.title !== "Instance" || status.nodes.some((node) => node.instance));
  const { findings, storage = [], reservations = [] } = status;
  const more =
    findings.length > MOST_FINDINGS && h("p", { class: "note" }, "There are more, each on its node's screen.");
  return [
    heading(
      "Nodes",
      search("Name, GPU or partition"),
      select("Show", "show", [
        ["", "All nodes"],
        ["out", "Out of service"],
      ]),
    ),
    findings.length > 0 && panel("Needs attention", [findings.slice(0, MOST_FINDINGS).map(finding), more]),
    h(
      "section",
      { class: "panel" },
      chosen.length > 0 ? longTable(columns, chosen, (node) => node.name) : empty("No node fits that."),
    ),
    storage.length > 0 && sharesPanel(storage),
    reservations.length > 0 && panel("Reservations", table(RESERVATION_COLUMNS, reservations)),
  ];
}

/** @type {import("../table.js").Column<Reservation>[]} */
const RESERVATION_COLUMNS = [
  { title: "Name", cell: (it) => freeText(it.name) },
  { title: "Nodes", cell: (it) => freeText(it.nodes) },
  { title: "For", cell: (it) => freeText(it.users) },
  { title: "Begins", cell: (it) => moment(it.start) },
  { title: "Ends", cell: (it) => moment(it.end) },
];

/** @param {ShareStatus[]} shares */
function sharesPanel(shares) {
  /** @param {ShareStatus} share */
  const use = ({ used_mib: used, size_mib: total }) =>
    used !== null && (total ? meter(used / total, `${size(used)} of ${size(total)}`) : size(used));
  /** @type {import("../table.js").Column<ShareStatus>[]} */
  const columns = [
    { title: "Path", cell: (it) => h("code", null, it.path) },
    { title: "Kind", cell: (it) => it.kind },
    { title: "State", cell: (it) => (it.available ? badge("good", "Answers") : badge("bad", "Does not answer")) },
    { title: "Used", cell: use },
  ];
  return panel("Shares", table(columns, shares));
}
