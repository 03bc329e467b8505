// The Search view. Its address holds the whole search, with hashes in place of the key and the caller.

import { call } from "./api.js";
import { el, fill } from "./dom.js";
import { recordList } from "./list.js";
import * as parts from "./parts.js";
import { scan } from "./scan.js";

const PAUSE_AFTER = 1000;
const COLUMNS = ["Record", "State", "Route", "Labels", "Request id", "Status", "First attempt"];

/** The fields that go to the ledger as they are typed, each with its label and its placeholder. */
const PLAIN_FIELDS = {
  request_id: ["Request id", "The value of x-request-id"],
  label: ["Label", "NAME=VALUE"],
  route: ["Route", "Such as POST /orders"],
  namespace: ["Namespace", "Any"],
  newer_than: ["Newer than", "Such as 6h"],
  older_than: ["Older than", "Such as 15m"],
};
const PARAMS = ["key_hash", "hash", "caller", "state", ...Object.keys(PLAIN_FIELDS)];

/** The last key that was typed in this tab. A link has only its hash, which the field shows as `hash:HEX`. */
let lastKey = {};

export function search({ params, signal, reload }) {
  const query = Object.fromEntries(
    PARAMS.filter((name) => params[name]).map((name) => [name, params[name]]),
  );
  const isBlank = Object.keys(params).length === 0;
  const about = "Find what became of a request. A record must meet every condition that you give.";
  return [
    parts.heading("Search", about),
    form(query, isBlank, reload),
    isBlank ? hints() : results(query, signal),
  ];
}

function form(query, isBlank, reload) {
  const input = (name, label, placeholder, value = query[name]) => {
    const autofocus = isBlank && name === "key";
    const control = el("input", {
      name,
      placeholder,
      value,
      autofocus,
      autocomplete: "off",
      spellcheck: "false",
    });
    return parts.field(label, control);
  };
  const plain = (name) => input(name, ...PLAIN_FIELDS[name]);
  const key =
    query.key_hash && (lastKey.hash === query.key_hash ? lastKey.text : `hash:${query.key_hash}`);
  const option = ([value, name]) => el("option", { value, selected: value === query.state }, name);
  const states = el(
    "select",
    { name: "state" },
    [["", "Any"], ...Object.entries(parts.STATES)].map(option),
  );
  const problem = el("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    const typed = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    try {
      const address = await addressOf(Object.fromEntries(typed));
      if (address === location.hash) reload();
      else location.hash = address;
    } catch (error) {
      fill(problem, parts.failure(error));
    }
  };
  return el(
    "form.card.stack",
    { role: "search", onsubmit },
    el(
      "div.fields.by-id",
      input("key", "Idempotency key", "The value of the key's header", key ?? null),
      input("hash", "Record id", "From a refusal or the access log"),
      plain("request_id"),
      input("caller", "Caller", "Its hash, or user:ISSUER:SUBJECT"),
    ),
    el(
      "div.fields.by-kind",
      plain("label"),
      plain("route"),
      plain("namespace"),
      parts.field("State", states),
      plain("newer_than"),
      plain("older_than"),
      el("button.primary", "Search"),
    ),
    problem,
  );
}

async function addressOf({ key, caller, ...query }) {
  if (query.hash.includes(":"))
    return parts.recordLink(encodeURIComponent(query.hash).replace("%3A", ":"));
  const knownHash = key.match(/^hash:([0-9a-f]{32})$/)?.[1];
  const body = { key: knownHash || !key ? undefined : key, caller: caller || undefined };
  const hashes = body.key || body.caller ? await call("hashes", { body }) : {};
  if (body.key) lastKey = { hash: hashes.key_hash, text: key };
  const address = parts.searchLink({
    key_hash: knownHash ?? hashes.key_hash,
    caller: hashes.caller,
    ...query,
  });
  return address.includes("?") ? address : `${address}?all`;
}

function hints() {
  return parts.empty(
    "Start from what the customer has",
    el(
      "p",
      "A key or a record id is the quickest way. The 409 that a blocked retry gets has the id in its ",
      el("code", "record"),
      " field.",
    ),
    el(
      "p",
      "Other searches read the store through, which takes a while in a large one. They show unknown records first.",
    ),
  );
}

function results(query, signal) {
  const [list, nothing] = [recordList(COLUMNS), el("div")];
  const isQuick = query.key_hash || query.hash || query.state;
  const progress = scan({
    // Unknown records have an index and are what an incident is about, so they are read first.
    queries: isQuick ? [query] : [{ ...query, state: "unknown" }, query],
    pauseAfter: PAUSE_AFTER,
    signal,
    onChange(records, isOver) {
      const isUnknown = (record) => record.state === "unknown";
      list.show(
        records.sort(
          (a, b) => isUnknown(b) - isUnknown(a) || b.reserved_at.localeCompare(a.reserved_at),
        ),
      );
      if (isOver && records.length === 0)
        fill(nothing, el("div.card", parts.noRecord("No record matches")));
    },
  });
  return [progress, list.element, nothing];
}
