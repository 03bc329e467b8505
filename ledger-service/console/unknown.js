// The Unknown view: the queue of records to settle, oldest first.

import { el, fill, refill } from "./dom.js";
import { number, plural, spelledOut } from "./format.js";
import { recordList } from "./list.js";
import * as parts from "./parts.js";
import { resolve } from "./resolve.js";
import { scan } from "./scan.js";

const PAUSE_AFTER = 20_000;
const COLUMNS = ["Record", "Route", "Labels", "Request id", "Cause", "First attempt", "Expires"];

/** The ways to group the queue. Each shows its most common values, as links that narrow it. */
const GROUPS = [
  { param: "route", title: "By route", values: (it) => [it.route], show: parts.route },
  { param: "label", title: "By label", values: parts.labelsOf, show: (label) => parts.chip(label) },
  {
    param: "cause",
    title: "By cause",
    values: (it) => [it.cause],
    show: (cause) => el("bdi", { title: cause }, cause),
  },
];
const SHOWN_VALUES = 4;

export function unknown({ params: { namespace, route, label, cause }, user, signal, reload }) {
  const filter = { namespace, route, label, cause };
  const chosen = user.operator ? selection(reload) : undefined;
  const [list, groups, nothing] = [recordList(COLUMNS, chosen), el("div.groups"), el("div")];
  const progress = scan({
    queries: [{ state: "unknown", namespace, route, label }],
    keep: (record) => !cause || record.cause === cause,
    pauseAfter: PAUSE_AFTER,
    signal,
    onChange(records, isOver) {
      records.sort((a, b) => Date.parse(a.reserved_at) - Date.parse(b.reserved_at));
      list.show(records);
      chosen?.offer(records);
      refill(groups, records.length > 0 && GROUPS.map((it) => group(it, records, filter)));
      if (isOver && records.length === 0) fill(nothing, el("div.card", emptyQueue(filter)));
    },
  });
  const about =
    "These requests may or may not have run. Their retries get 409 until each is settled or expires.";
  const refresh = el("button", { onclick: reload }, "Refresh");
  return [
    parts.heading("Unknown", about, refresh, chosen?.button),
    filters(filter),
    groups,
    progress,
    list.element,
    nothing,
  ];
}

function emptyQueue(filter) {
  if (Object.values(filter).some(Boolean)) return parts.empty("No unknown record matches");
  return parts.empty(
    "Nothing to settle",
    el("p", "Every request in the store has a known outcome, or is still in flight."),
  );
}

function filters(filter) {
  const remover = ([name, value]) => {
    const attributes = {
      href: parts.unknownLink({ ...filter, [name]: null }),
      "aria-label": `Remove the filter on ${name}`,
    };
    return el(
      "a.chip.removes",
      attributes,
      el("span.faint", name),
      " ",
      el("bdi", spelledOut(value)),
    );
  };
  return el(
    "div.chips",
    Object.entries(filter)
      .filter(([, value]) => value)
      .map(remover),
  );
}

function group({ param, title, values, show }, records, filter) {
  const counts = new Map();
  for (const value of records.flatMap(values).filter(Boolean))
    counts.set(value, (counts.get(value) ?? 0) + 1);
  const ranked = [...counts].sort(([, a], [, b]) => b - a);
  const item = ([value, count]) =>
    el(
      "li",
      el(
        "a.plain",
        { href: parts.unknownLink({ ...filter, [param]: value }) },
        show(value),
        el("strong", number(count)),
      ),
    );
  const rest = ranked.length - SHOWN_VALUES;
  return parts.card(
    title,
    el("ul.tally", ranked.slice(0, SHOWN_VALUES).map(item)),
    rest > 0 && el("p.faint", `and ${number(rest)} more`),
    ranked.length === 0 && el("p.faint", `These records have no ${param}.`),
  );
}

/** The column of check boxes, and the button that resolves the records that are checked. */
function selection(reload) {
  const [chosen, boxes] = [new Set(), new Map()];
  let offered = [];
  const onclick = () =>
    resolve(
      offered.filter((record) => chosen.has(record)),
      reload,
    );
  const button = el("button.primary", { onclick, disabled: true }, "Resolve…");
  const all = el("input", { type: "checkbox", "aria-label": "Select all records" });

  function update() {
    for (const [record, box] of boxes) box.checked = chosen.has(record);
    all.checked = chosen.size > 0 && chosen.size === offered.length;
    all.indeterminate = chosen.size > 0 && !all.checked;
    button.disabled = chosen.size === 0;
    button.textContent = chosen.size > 0 ? `Resolve ${plural(chosen.size, "record")}…` : "Resolve…";
  }

  function choose(records, isChosen) {
    for (const record of records) {
      if (isChosen) chosen.add(record);
      else chosen.delete(record);
    }
    update();
  }

  function cell(record) {
    const name = `Select ${parts.shortId(record.record)}`;
    const box = el("input", { type: "checkbox", "aria-label": name, checked: chosen.has(record) });
    box.addEventListener("change", () => choose([record], box.checked));
    boxes.set(record, box);
    return el("td.check", box);
  }

  function offer(records) {
    offered = records;
    update();
  }

  all.addEventListener("change", () => choose(offered, all.checked));
  return { heading: el("th.check", all), cell, offer, button };
}
