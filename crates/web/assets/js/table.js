// Lists that are sorted and cut into pages, so that their length costs the browser nothing.

import { h } from "../vendor/preact.js";
import { number } from "./format.js";
import { choose, setting } from "./router.js";
import { button } from "./widgets.js";

const ROWS_ON_A_PAGE = 100;
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

/**
 * A column with `order` can be sorted by.
 * @template T
 * @typedef {{ title: string, cell: (row: T) => Children, order?: (row: T) => string | number, class?: string }} Column
 */

/**
 * The page of `rows` that the address names, and the buttons that lead to the others.
 * @template T
 * @param {T[]} rows
 * @param {number} most
 */
export function paged(rows, most) {
  const last = Math.max(1, Math.ceil(rows.length / most));
  const page = Math.min(last, Math.max(1, Math.floor(Number(setting("page"))) || 1));
  const shown = rows.slice((page - 1) * most, page * most);
  const first = (page - 1) * most + 1;
  const pager = h(
    "div",
    { class: "pager" },
    `${number(first)} to ${number(first + shown.length - 1)} of ${number(rows.length)}`,
    button("Previous", () => choose({ page: String(page - 1) }), { disabled: page === 1 }),
    button("Next", () => choose({ page: String(page + 1) }), { disabled: page === last }),
  );
  return { shown, pager: last > 1 && pager };
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} [key] Keeps the keyboard's place when rows move.
 */
export function table(columns, rows, key) {
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { key: key?.(row) },
      columns.map((column) => h("td", { class: column.class }, column.cell(row))),
    );
  const head = h("thead", null, h("tr", null, columns.map(columnHead)));
  return h("div", { class: "scrolls" }, h("table", null, head, h("tbody", null, rows.map(line))));
}

/**
 * A screen's main table, in the order and at the page that the address names.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} [key]
 */
export function longTable(columns, rows, key) {
  const order = columns.find((it) => it.title === setting("sort"))?.order;
  const sign = setting("down") ? -1 : 1;
  const sorted = order ? rows.toSorted((a, b) => sign * compare(order(a), order(b))) : rows;
  const { shown, pager } = paged(sorted, ROWS_ON_A_PAGE);
  return [table(columns, shown, key), pager];
}

/**
 * @param {string | number} a
 * @param {string | number} b
 */
export function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(String(a), String(b));
}

/**
 * @template T
 * @param {Column<T>} column
 */
function columnHead({ title, order, class: kind }) {
  const direction = setting("down") ? "descending" : "ascending";
  const sorted = order && setting("sort") === title ? direction : undefined;
  const sort = () => choose({ sort: title, down: sorted === "ascending" ? "1" : "" });
  return h("th", { scope: "col", class: kind, "aria-sort": sorted }, order ? button(title, sort) : title);
}
