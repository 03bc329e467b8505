// A table of records that grows as a search finds them.

import { el, refill } from "./dom.js";
import { number, relative, time } from "./format.js";
import * as parts from "./parts.js";

/** Rows that are shown at first, and that each "Show more" adds. */
const STEP = 50;

const clipped = (selector, text) =>
  el("td.clipped", { title: text }, text ? el(selector, text) : parts.none());
const when = (record, at) => el("td.muted", { title: time(at) }, relative(record, at));

/** The cell of each column, by its heading. */
const CELLS = {
  Record: (it) =>
    el(
      "td",
      el("a.id", { href: parts.recordLink(it.record), title: it.record }, parts.shortId(it.record)),
    ),
  State: (it) => el("td", parts.badge(it.state)),
  Route: (it) => el("td.clipped", parts.route(it.route)),
  Labels: (it) => {
    const chips = parts.labelsOf(it).map((label) => parts.chip(label));
    return el("td", chips.length > 0 ? el("div.chips", chips) : parts.none());
  },
  "Request id": (it) => clipped("code", it.request_id),
  Cause: (it) => clipped("bdi", it.cause),
  Status: (it) => el("td", it.status ?? parts.none()),
  "First attempt": (it) => when(it, it.reserved_at),
  Expires: (it) => when(it, it.expires_at),
};

/** `first` is an optional first column, as `{ heading, cell }`. */
export function recordList(columns, first) {
  const rows = new Map();
  let [records, limit] = [[], STEP];
  const body = el("tbody");
  const more = el("button.more", { type: "button" });
  const headings = first ? [first.heading, ...columns] : columns;
  const element = el(
    "section.card.flush",
    { "aria-label": "Records", hidden: true },
    parts.table(headings, body),
    more,
  );

  function row(record) {
    if (!rows.has(record))
      rows.set(
        record,
        el(
          "tr",
          first?.cell(record),
          columns.map((name) => CELLS[name](record)),
        ),
      );
    return rows.get(record);
  }

  function show(all) {
    records = all;
    refill(body, records.slice(0, limit).map(row));
    element.hidden = records.length === 0;
    more.hidden = records.length <= limit;
    more.textContent = `Show more (${number(records.length - limit)} left)`;
  }

  more.addEventListener("click", () => {
    limit += STEP;
    show(records);
    body.rows[limit - STEP].querySelector("a").focus();
  });
  return { element, show };
}
