// Numbers, times and sizes as people read them. Times are in UTC, as in the logs.

export const number = (value) => value.toLocaleString("en-US");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** The ledger's messages begin in lower case and have no full stop. A field's name keeps its case. */
export const sentence = (text) =>
  text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.]$/, "$&.");

/** Spells out invisible characters, with which one tenant's label could look like another's. */
export const spelledOut = (text) =>
  text.replace(/\p{Cf}/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);

export const time = (rfc3339) => `${rfc3339.slice(0, 10)} ${rfc3339.slice(11, 19)} UTC`;

export function span(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return hours % 24 > 0 ? `${days} d ${hours % 24} h` : `${days} d`;
  if (hours > 0) return minutes % 60 > 0 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return minutes > 0 ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

/** How far one of a record's times is from the present, on the store's clock and not the browser's. */
export function relative(record, rfc3339) {
  const seconds =
    (Date.parse(rfc3339) - Date.parse(record.reserved_at)) / 1000 - record.age_seconds;
  return seconds >= 1 ? `in ${span(seconds)}` : `${span(Math.max(0, -seconds))} ago`;
}

export function size(bytes) {
  if (bytes < 1024) return plural(bytes, "byte");
  return bytes < 2 ** 20
    ? `${(bytes / 1024).toFixed(1)} KiB`
    : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}
