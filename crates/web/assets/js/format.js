// Numbers and times as people read them.

const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

/**
 * In its two largest units, as in "2 h 5 min".
 * @param {number} seconds
 */
export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${Math.floor(seconds)} s`;
  if (hours === 0) return `${minutes} min`;
  if (hours < 24) return minutes % 60 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return hours % 24 ? `${Math.floor(hours / 24)} d ${hours % 24} h` : `${hours / 24} d`;
}

/**
 * In the browser's time zone.
 * @param {number | string | null} time Seconds since 1970, or the form of RFC 3339.
 */
export function moment(time) {
  const date = new Date(typeof time === "number" ? time * 1000 : (time ?? ""));
  return Number.isNaN(date.getTime()) ? "" : DATE.format(date);
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString(undefined, { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });
}

/** @param {number} amount */
export function dollars(amount) {
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD" });
}

/** @param {number} mib */
export function size(mib) {
  return mib < 1024 ** 2 ? `${number(mib / 1024)} GiB` : `${number(mib / 1024 ** 2)} TiB`;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * A program's output as a terminal would leave it: with no colours, and only the last state of each progress bar.
 * @param {string} text
 */
export function terminalText(text) {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: those are what it takes out.
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/**
 * Whether a list such as "gpu[1-3,5],head" has the node `name`.
 * @param {string} list
 * @param {string} name
 */
export function hasNode(list, name) {
  return [...list.matchAll(/([^,[]+)(?:\[([^\]]*)\]([^,]*))?/g)].some(([, start = "", ranges, end = ""]) => {
    if (ranges === undefined) return start === name;
    const digits = name.slice(start.length, name.length - end.length);
    if (start + digits + end !== name) return false;
    return ranges.split(",").some((range) => {
      const [first = "", last = first] = range.split("-");
      const value = Number(digits);
      return value >= Number(first) && value <= Number(last) && String(value).padStart(first.length, "0") === digits;
    });
  });
}
