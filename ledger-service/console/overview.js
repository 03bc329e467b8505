// The Overview: the store's health, and what has happened on each route.

import { call, poll } from "./api.js";
import { chart } from "./chart.js";
import { el, fill, refill } from "./dom.js";
import { number, plural, sentence, span } from "./format.js";
import * as parts from "./parts.js";

const REFRESH_MS = 5000;

const HEALTH = {
  ready: ["good", "Ready", "It takes writes"],
  slow: ["warn", "Slow", "A write takes over 750 ms"],
  full: ["bad", "Full", "New keys are refused"],
  down: ["bad", "Down", "It takes no write"],
};

const SERIES = [
  {
    field: "first_attempts",
    name: "First attempts",
    tone: "accent",
    about: "Requests that won their key",
  },
  {
    field: "replays",
    name: "Replays",
    tone: "good",
    about: "Retries that found a completed record",
  },
  {
    field: "conflicts",
    name: "Conflicts",
    tone: "bad",
    about: "Retries that met another request, another caller or an unknown outcome",
  },
];

const sum = (values) => values.reduce((a, b) => a + b, 0);

export function overview({ signal }) {
  const [problem, content] = [el("div"), el("div.stack", parts.loading("the overview"))];
  const refresh = async () => {
    try {
      const figures = await call("overview", { signal });
      parts.showUnknownCount(figures.unknown?.records);
      fill(problem);
      const scrolled = content.querySelector(".scrolls")?.scrollLeft ?? 0;
      refill(content, warnings(figures.store), tiles(figures), routes(figures.routes));
      content.querySelector(".scrolls")?.scrollTo(scrolled, 0);
      content.inert = false;
    } catch (error) {
      if (signal.aborted) return;
      fill(problem, parts.failure(error, refresh));
      content.querySelector(".loading")?.remove();
      // The last figures stay, dimmed, so that nobody takes them for the present.
      content.inert = true;
    }
  };
  refresh().then(() => poll(REFRESH_MS, signal, refresh));
  const about =
    "Traffic is this replica's, over the last hour. Unknown records are counted in the whole store.";
  return [parts.heading("Overview", about), problem, content];
}

function warnings({ failure, can_forget }) {
  const notice = (title, text) => el("div.notice.bad", el("p", el("strong", title), " ", text));
  const cure = `Its cause is ${can_forget.join(" and ")}. Apply the cure in the ledger's log before any restart or failover.`;
  return [
    failure && notice("The store takes no write.", sentence(failure)),
    can_forget.length > 0 &&
      notice("The store can forget records, whose requests would then run again.", cure),
  ];
}

function tiles({ store, unknown, routes }) {
  const tile = (selector, attributes, name, value, more) =>
    el(`${selector}.card.tile`, attributes, el("span.muted", name), el("strong", value), more);
  const [tone, health, meaning] = HEALTH[store.health];
  const traffic = ({ field, name, tone, about }) => {
    const minutes = Array.from({ length: 60 }, (_, minute) =>
      sum(routes.map((route) => route[field][minute])),
    );
    return tile("div", { title: about }, name, number(sum(minutes)), chart(minutes, name, tone));
  };
  return el(
    "div.tiles",
    tile("div", {}, "Store", [el(`span.dot.${tone}`), health], el("span.muted", meaning)),
    tile(
      unknown?.records ? "a.attention" : "a",
      { href: parts.unknownLink() },
      "Unknown records",
      unknown ? number(unknown.records) : "…",
      el("span.muted", unknownNote(unknown)),
    ),
    SERIES.map(traffic),
  );
}

function unknownNote(unknown) {
  if (!unknown) return "Still being counted";
  if (unknown.counted_seconds_ago > 30) return `Counted ${span(unknown.counted_seconds_ago)} ago`;
  return unknown.records > 0
    ? `The oldest is ${span(unknown.oldest_seconds)} old`
    : "Nothing to settle";
}

function routes(all) {
  if (all.length === 0) {
    const why =
      "A route shows here once this replica has had a request for it. The Grafana dashboard also has those that never match.";
    return el("div.card", parts.empty("No traffic yet", el("p", why)));
  }
  const hasNamespaces = all.some((it) => it.namespace !== "default");
  const ranked = all.toSorted(
    (a, b) =>
      b.unknown_records - a.unknown_records || sum(b.first_attempts) - sum(a.first_attempts),
  );
  const scales = SERIES.map(({ field }) => Math.max(...all.map((it) => Math.max(...it[field]))));
  const row = (it) => {
    const filter = it.namespace === "(other)" ? {} : { namespace: it.namespace, route: it.route };
    const trend = ({ field, name, tone }, column) =>
      el(
        "td.traffic",
        el(
          "div.trend",
          el("span", number(sum(it[field]))),
          chart(it[field], name, tone, scales[column]),
        ),
      );
    const queue = {
      href: parts.unknownLink(filter),
      "aria-label": plural(it.unknown_records, "unknown record"),
    };
    return el(
      "tr",
      el("td.clipped", el("a.plain", { href: parts.searchLink(filter) }, parts.route(it.route))),
      hasNamespaces && el("td.muted", it.namespace),
      SERIES.map(trend),
      el(
        "td.end",
        it.unknown_records > 0
          ? el("a.count", queue, number(it.unknown_records))
          : el("span.faint", "0"),
      ),
    );
  };
  const headings = [
    "Route",
    ...(hasNamespaces ? ["Namespace"] : []),
    ...SERIES.map(({ name, about }) => el("th.traffic", { title: about }, name)),
    el("th.end", "Unknown"),
  ];
  return el(
    "section.card.flush",
    { "aria-label": "Routes" },
    parts.table(headings, ranked.map(row)),
  );
}
