// The small parts that screens are made of. Every text reaches the page as a text node.

import { h } from "../vendor/preact.js";
import { isOutage } from "./api.js";
import { capitalised } from "./format.js";
import { choose, setting } from "./router.js";

/** @typedef {"good" | "busy" | "waiting" | "warning" | "bad" | "plain"} Tone */

/**
 * Each tone has a shape of its own, so colour is never the only sign.
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {string} kind
 * @param {string} id
 * @param {Children} [text]
 */
export function link(kind, id, text = id) {
  return h("a", { href: `/${kind}/${encodeURIComponent(id)}` }, text);
}

/**
 * Text that a user chose. It can't turn the direction of what follows it, or take more than a line.
 * @param {string} text
 */
export function freeText(text) {
  return h("bdi", { class: "free-text", title: text }, text);
}

/**
 * A message in which backticks mark commands.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
}

/** @param {Children} text */
export function muted(text) {
  return h("span", { class: "muted" }, text);
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} label
 */
export function meter(share, label) {
  const bar = h("span", { style: { width: `${Math.min(100, share * 100)}%` } });
  return h("span", { class: "meter" }, h("span", { class: "track" }, bar), h("span", null, label));
}

/**
 * @param {Children} title
 * @param {Children[]} beside
 */
export function heading(title, ...beside) {
  return h("div", { class: "heading" }, h("h1", null, title), ...beside);
}

/**
 * @param {string} title
 * @param {Children} content
 * @param {Children[]} tools
 */
export function panel(title, content, ...tools) {
  const head = h("header", null, h("h2", null, title), ...tools);
  return h("section", { class: "panel", "aria-label": title, key: title }, head, content);
}

/** @param {string} text */
export function empty(text) {
  return h("p", { class: "state" }, prose(text));
}

/**
 * Those with no value are left out.
 * @param {Record<string, Children>} values
 */
export function facts(values) {
  const rows = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: "facts" },
    rows.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );
}

/** @param {Finding} it */
export function finding(it) {
  const tone = it.level === "ERROR" ? "bad" : it.level === "WARNING" ? "warning" : "plain";
  return h(
    "div",
    { class: "finding" },
    badge(tone, it.level === "INFO" ? "Note" : capitalised(it.level.toLowerCase())),
    h(
      "div",
      null,
      h("p", null, it.host && h("strong", null, `${it.host}: `), prose(it.host ? it.message : capitalised(it.message))),
      it.log && h("pre", null, it.log.join("\n")),
      it.remedy && h("p", { class: "muted" }, "What to do: ", prose(it.remedy)),
    ),
  );
}

/**
 * Shows the resource's data with `show`, or else that it is loading or why it failed.
 * @template T
 * @param {import("./api.js").Resource<T>} resource
 * @param {(data: T) => Children} show
 */
export function loaded({ data, failure }, show) {
  if (data !== undefined) return show(data);
  if (!failure) return h("p", { class: "state loading", role: "status" }, "Asking the cluster…");
  const { message, remedy } = failure.finding;
  if (!isOutage(failure)) return empty(`${capitalised(message)}. ${remedy ? `${capitalised(remedy)}.` : ""}`);
  return h("div", { role: "alert" }, finding(failure.finding), empty("The page tries again by itself."));
}

/** @param {string} label */
export function search(label) {
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const onInput = (event) => choose({ q: event.currentTarget.value });
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: setting("q"), onInput });
}

/**
 * Whether every word of the search is in one of `texts`.
 * @param {(string | null | undefined)[]} texts
 * @param {string} words
 */
export function matches(texts, words) {
  const text = words && texts.join(" ").toLowerCase();
  return words
    .toLowerCase()
    .split(" ")
    .every((word) => text.includes(word));
}

/**
 * A list that sets `name` in the address.
 * @param {string} label
 * @param {string} name
 * @param {string[][]} options Each value with its text.
 */
export function select(label, name, options) {
  const value = setting(name);
  const all = options.some(([it]) => it === value) ? options : [...options, [value]];
  /** @param {{ currentTarget: HTMLSelectElement }} event */
  const onChange = (event) => choose({ [name]: event.currentTarget.value });
  return h(
    "select",
    { "aria-label": label, value, onChange },
    all.map(([it, text]) => h("option", { value: it, key: it }, text ?? it)),
  );
}

/**
 * @param {string} text
 * @param {() => void} onClick
 * @param {{ class?: string, disabled?: boolean }} [more]
 */
export function button(text, onClick, more) {
  return h("button", { type: "button", onClick, ...more }, text);
}

/**
 * Text that stays scrolled to its end as it grows, unless the reader has scrolled up.
 * @param {string} label
 * @param {string} text
 */
export function tail(label, text) {
  return h("div", { class: "tail", tabIndex: 0, role: "group", "aria-label": label }, h("pre", null, text));
}
