// A record's stored response. It is other people's text, so it is shown as text whatever its type.

import { call } from "./api.js";
import { el } from "./dom.js";
import { size } from "./format.js";
import { card, load } from "./parts.js";

/** The most of a body that is shown, and so also the most that is unpacked. */
const SHOWN_BYTES = 256 * 1024;
const SHOWN_BINARY_BYTES = 1024;

export function storedResponse(record, user, signal) {
  if (!user.operator)
    return card("Stored response", el("p.muted", "Only an operator can read it."));
  const read = async () => show(await call(`records/${record.record}/response`, { signal }));
  const onclick = () => {
    place.focus();
    load(place, "the response", read);
  };
  const warning = el(
    "p.muted",
    "It may hold personal data, so the ledger logs each reading with your name.",
  );
  const place = el(
    "div.stack",
    { tabindex: -1 },
    el("div.spread", warning, el("button", { onclick }, "Show the response")),
  );
  return card("Stored response", place);
}

async function show({ status, headers = [], body, body_base64 }) {
  const header = ({ name, value, value_base64 }) => [
    el("span.muted", `${name}: `),
    value ?? atob(value_base64),
    "\n",
  ];
  const head = el(
    "pre",
    { "aria-label": "Status and headers" },
    el("strong", `${status}\n`),
    headers.map(header),
  );
  const stored = body_base64
    ? Uint8Array.from(atob(body_base64), (it) => it.charCodeAt(0))
    : new TextEncoder().encode(body);
  if (stored.length === 0) return [head, el("p.muted", "There is no body.")];

  const coding = headers
    .find(({ name }) => name === "content-encoding")
    ?.value?.trim()
    .toLowerCase();
  const unpacked = ["gzip", "deflate"].includes(coding)
    ? await unpack(stored, coding).catch(() => null)
    : null;
  const bytes = unpacked ?? stored;
  const text = asText(bytes.subarray(0, SHOWN_BYTES), bytes.length > SHOWN_BYTES);
  const limit = text === null ? SHOWN_BINARY_BYTES : SHOWN_BYTES;
  const shown = text === null ? asHex(bytes.subarray(0, limit)) : indented(text);
  const notes = [
    `The body has ${size(stored.length)}.`,
    unpacked && `It is unpacked from ${coding} here.`,
    text === null
      ? "It is not UTF-8, so it is shown in hex."
      : shown !== text && "Its JSON is indented here.",
    bytes.length > limit &&
      `Only the first ${size(limit)} is shown, and "keys show --response" prints it all.`,
  ];
  return [
    head,
    el("pre", { "aria-label": "Body", tabindex: 0 }, shown),
    el("p.muted", notes.filter(Boolean).join(" ")),
  ];
}

/** It stops just past the limit, so that a small body cannot unpack to gigabytes. */
async function unpack(bytes, coding) {
  // A browser unpacks each piece whole, and a piece can grow a thousand times.
  const pieces = Array.from({ length: Math.ceil(bytes.length / 1024) }, (_, at) =>
    bytes.subarray(at * 1024, (at + 1) * 1024),
  );
  const source = new ReadableStream({
    pull: (stream) => (pieces.length > 0 ? stream.enqueue(pieces.shift()) : stream.close()),
  });
  const reader = source.pipeThrough(new DecompressionStream(coding)).getReader();
  const chunks = [];
  for (let length = 0; length <= SHOWN_BYTES; length += chunks.at(-1).length) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
  }
  await reader.cancel();
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

/** Returns null unless the bytes are UTF-8. Those that were cut may end within a character. */
function asText(bytes, wasCut) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: wasCut });
  } catch {
    return null;
  }
}

function asHex(bytes) {
  return Array.from(
    bytes,
    (byte, index) => byte.toString(16).padStart(2, "0") + (index % 32 === 31 ? "\n" : " "),
  ).join("");
}

/** Parsing can round a long number or drop a repeated name, so JSON is indented only if it loses nothing. */
function indented(text) {
  try {
    const value = JSON.parse(text);
    const longer = JSON.stringify(value, null, 2);
    return JSON.stringify(value) === text.trim() && longer.length <= 2 * SHOWN_BYTES
      ? longer
      : text;
  } catch {
    return text;
  }
}
