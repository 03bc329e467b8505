// The small pieces that several views share.

import { queryString } from "./api.js";
import { el, fill } from "./dom.js";
import { sentence, spelledOut } from "./format.js";

export const STATES = {
  "in-flight": "In flight",
  unknown: "Unknown",
  completed: "Completed",
  unreadable: "Unreadable",
};

export const searchLink = (query) => `#/search${queryString(query)}`;
export const unknownLink = (query) => `#/unknown${queryString(query)}`;
export const recordLink = (id) => `#/records/${id}`;

export const badge = (state) => el(`span.badge.${state}`, STATES[state]);

export const none = () => el("span.faint", "–");

/** A record's id with its hash cut short. */
export const shortId = (id) => id.slice(0, -56);

/** Each label as `NAME=VALUE`, which is how a search takes it. */
export const labelsOf = (record) => Object.entries(record.labels).map((pair) => pair.join("="));

export function route(text) {
  const [, method, path] = text?.match(/^([A-Z]+) (.*)$/) ?? [];
  return el(
    "span.route",
    { title: text },
    method ? [el("span.method", method), " ", path] : text || "No route",
  );
}

export function chip(label, href) {
  const [, name, value] = spelledOut(label).match(/^(.*?)=(.*)$/s);
  return el(
    href ? "a.chip" : "span.chip",
    { href, title: spelledOut(label) },
    el("span.faint", name),
    " ",
    el("bdi", value),
  );
}

export function heading(title, about, ...actions) {
  document.title = `${title} · Idempotency ledger`;
  return el(
    "div.heading",
    el("div", el("h1", title), el("p.muted", about)),
    el("div.actions", actions),
  );
}

export function card(title, ...content) {
  return el("section.card", { "aria-label": title }, el("h2", title), content);
}

export function field(label, control) {
  return el("label.field", el("span", label), control);
}

export function table(headings, rows) {
  const head = el(
    "thead",
    el(
      "tr",
      headings.map((it) => (it instanceof Node ? it : el("th", it))),
    ),
  );
  return el("div.scrolls", el("table", head, rows instanceof Node ? rows : el("tbody", rows)));
}

export const loading = (what) => el("p.loading", { role: "status" }, `Loading ${what}…`);

export function empty(title, ...explanation) {
  return el("div.empty", el("h2", title), explanation);
}

export function failure(error, retry) {
  const button = retry && el("button", { type: "button", onclick: retry }, "Try again");
  return el("div.notice.bad", { role: "alert" }, el("p", sentence(error.message)), button);
}

/** Shows what `render` gives in `place`, with a loading state before it and any error in its stead. */
export async function load(place, what, render) {
  fill(place, loading(what));
  try {
    fill(place, await render());
  } catch (error) {
    if (error.name !== "AbortError")
      fill(
        place,
        failure(error, () => load(place, what, render)),
      );
  }
}

/** The clipboard exists only on HTTPS and on localhost. Elsewhere one click selects the whole text. */
export function copyable(text, what) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast(`Copied the ${what}.`));
  const button = el(
    "button.quiet",
    { type: "button", "aria-label": `Copy the ${what}`, onclick: copy },
    "Copy",
  );
  return el("span.copyable", el("code", text), navigator.clipboard ? button : null);
}

export function toast(text) {
  const message = el("p", text);
  fill(document.querySelector("#toast"), message);
  setTimeout(() => message.remove(), 8000);
}

/** Shows the number of unknown records beside that view's link. */
export function showUnknownCount(count) {
  const counter = document.querySelector("#unknown-count");
  counter.hidden = !count;
  counter.textContent = count > 999 ? "999+" : count;
}

export function noRecord(title) {
  const reason = (what, why) => el("li", el("strong", what), " ", why);
  return empty(
    title,
    el("p", "The request may have run all the same. A missing record can mean any of these:"),
    el(
      "ul",
      reason(
        "The record has expired.",
        "By default it lasts 24 hours once completed, and 7 days while unknown.",
      ),
      reason(
        "The key was released.",
        "The request never left the proxy, the backend refused it, or an operator freed it.",
      ),
      reason(
        "The filter refused the request.",
        "A missing key or caller never reaches the ledger. See the access log.",
      ),
      reason(
        "The request was not protected.",
        "Its route did not match, or it was let through while the ledger failed.",
      ),
      reason(
        "The search differs.",
        "Letter case counts in a key and in a label's value, and redacting removes labels.",
      ),
    ),
  );
}
