// Puts a record into words: what has happened to it, why it is unknown, and what a retry gets.

import { size } from "./format.js";

/** What the causes of an unknown outcome mean. The first pattern that matches counts. */
const CAUSES = [
  [
    /^the lease ended/,
    "The proxy stopped renewing its reservation. It crashed, was stopped or lost the ledger, before or after it sent the request.",
  ],
  [/^an earlier attempt/, "The latest attempt had no effect, but one before it may have run."],
  [
    /^(gRPC )?status/,
    "The backend, or a proxy before it, gave an answer that can also come after the work is done.",
  ],
  [
    /timeout/i,
    "No answer came in time. The backend may still be working, so wait until it cannot be.",
  ],
  [
    /downstream|client/,
    "The client hung up, and the proxy cancelled a request that may have been running.",
  ],
  [/reset|cut off/, "The connection to the backend broke once the request may have been sent."],
  [/(?:)/, "The proxy got no answer that shows whether the request ran."],
];

const explain = (cause) => CAUSES.find(([pattern]) => pattern.test(cause))[1];

/** The tone, the heading and the text that say what this state means for a retry. */
export function meaning({ state, status, stored_bytes }) {
  switch (state) {
    case "in-flight":
      return [
        "accent",
        "The request is running.",
        "A retry waits for its response, and gets 409 in-flight if that takes too long.",
      ];
    case "unknown":
      return [
        "warn",
        "Nobody knows whether this request ran.",
        "A retry gets 409 outcome-unknown, unless its route has a lookup or lets it take over. Tell the customer not to try with a new key, which could run it twice.",
      ];
    case "unreadable":
      return [
        "bad",
        "This record cannot be read.",
        "A retry fails and does not run. The record is damaged, or was written by a newer ledger.",
      ];
    default:
      if (stored_bytes === null) {
        return [
          "good",
          "The request ran, and its response is not stored.",
          "A retry does not run, and gets 409 response-not-stored.",
        ];
      }
      return [
        "good",
        "The request ran.",
        `A retry does not run, and gets the stored ${status} response unless its route refuses duplicates.`,
      ];
  }
}

/** The events of the time line, oldest first. The ledger keeps no time for some of them. */
export function events(record) {
  const expiry = {
    title: "The record expires",
    at: record.expires_at,
    text: "A retry after that runs again.",
    tone: "future",
  };
  return [...attempts(record), ...ending(record), expiry];
}

function attempts({ attempt, earlier_request_ids, request_id, reserved_at }) {
  const event = (number, id) => ({
    title: number === 1 ? "The first attempt reserved the key" : `Attempt ${number} took over`,
    at: number === 1 ? reserved_at : null,
    text: number > 1 && "The attempt before it was lost.",
    quote: id && ["Request id", id],
    tone: "accent",
  });
  return [
    ...earlier_request_ids.map((id, index) => event(index + 1, id)),
    event(attempt ?? 1, request_id),
  ];
}

function ending(record) {
  const { cause, earlier_cause, resolution, status, stored_bytes } = record;
  const lost = (why, at) => ({
    title: "The outcome became unknown",
    at,
    text: explain(why),
    quote: ["Cause", why],
    tone: "warn",
  });
  switch (record.state) {
    case "in-flight":
      return [
        {
          title: "The lease ends",
          at: record.lease_ends_at,
          text: "The proxy renews it while the backend works.",
          tone: "future",
        },
      ];
    case "unknown":
      return [lost(cause, record.lost_at)];
    case "unreadable":
      return [{ title: "The record became unreadable", quote: ["Cause", cause], tone: "bad" }];
    default: {
      const completed = {
        title: resolution
          ? `It was settled as executed, with status ${status}`
          : `The backend answered ${status}`,
        text:
          stored_bytes === null
            ? "The response was not kept, or has been redacted."
            : `The response is stored, in ${size(stored_bytes)}.`,
        quote: resolution && ["Reason", resolution],
        tone: "good",
      };
      return earlier_cause ? [lost(earlier_cause), completed] : [completed];
    }
  }
}
