// The Record view: one request's story, its details, and for an operator its stored response.

import { call, poll } from "./api.js";
import { el, fill } from "./dom.js";
import { relative, time } from "./format.js";
import * as parts from "./parts.js";
import { resolve } from "./resolve.js";
import { storedResponse } from "./response.js";
import { events, meaning } from "./story.js";

/** How often a record in flight is read again. */
const REFRESH_MS = 2000;

export function record({ id: written, user, signal, reload }) {
  // Chat programs often escape the colon in a link.
  const id = written.replace(/%3A/i, ":");
  const page = el("div.stack");
  const read = () => call(`records/${encodeURIComponent(id)}`, { signal });
  document.title = "Record · Idempotency ledger";
  parts.load(page, "the record", async () => {
    try {
      const found = await read();
      if (found.state === "in-flight") follow();
      return content(found, user, signal, reload);
    } catch (error) {
      const heading = parts.heading("Record", el("code", id));
      if (error.code === "invalid") return [heading, parts.failure(error)];
      if (error.code !== "no-record") throw error;
      return [heading, el("div.card", parts.noRecord("There is no record with this id"))];
    }
  });

  function follow() {
    poll(REFRESH_MS, signal, async () => {
      const found = await read().catch(() => null);
      if (signal.aborted) return;
      // Opening the view again also shows why the record could not be read.
      if (found?.state !== "in-flight") reload();
      else fill(page.querySelector(".timeline"), timeline(found));
    });
  }

  return page;
}

function content(record, user, signal, reload) {
  const [tone, title, consequence] = meaning(record);
  const mayResolve = user.operator && record.state === "unknown";
  const action =
    mayResolve && el("button.primary", { onclick: () => resolve([record], reload) }, "Resolve…");
  const heading = parts.heading(
    record.route || "Record",
    parts.copyable(record.record, "record id"),
    action,
  );
  heading.querySelector("h1").append(parts.badge(record.state));
  return [
    heading,
    el(`div.notice.${tone}`, el("p", el("strong", title), " ", consequence)),
    el(
      "div.columns",
      parts.card("Time line", el("ol.timeline", timeline(record))),
      parts.card("Details", details(record)),
    ),
    record.stored_bytes !== null && storedResponse(record, user, signal),
  ];
}

const timeline = (record) => events(record).map((it) => event(record, it));

function event(record, { title, at, text, quote, tone }) {
  const when =
    at && el("time.muted", { datetime: at, title: at }, `${time(at)} · ${relative(record, at)}`);
  return el(
    `li.${tone}`,
    el("div.event", el("strong", title), when),
    text && el("p.muted", text),
    quote && el("p.quote", el("span.muted", quote[0]), " ", el("code", quote[1])),
  );
}

function details(record) {
  const [namespace] = record.record.split(":");
  const link = (query, content) => el("a", { href: parts.searchLink(query) }, content);
  const labels = parts
    .labelsOf(record)
    .map((label) => parts.chip(label, parts.searchLink({ label })));
  const rows = {
    Route: record.route && link({ namespace, route: record.route }, record.route),
    Namespace: namespace,
    Labels: labels.length > 0 && el("div.chips", labels),
    Caller: record.caller && link({ caller: record.caller }, el("code", record.caller)),
    "Request id": record.request_id && parts.copyable(record.request_id, "request id"),
    Attempt: record.attempt,
    "Reserved at": el("code", record.reserved_at),
  };
  return el(
    "dl",
    Object.entries(rows).map(([name, value]) => [el("dt", name), el("dd", value || parts.none())]),
  );
}
