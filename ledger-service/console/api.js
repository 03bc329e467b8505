// Calls to the operator's API. The token stays in this tab and travels only in a header.

const TOKEN = "idempotency-ledger-token";
const TIMEOUT_MS = 60_000;

/** A refusal by the ledger, or no answer from it, in which case the status is 0. */
export class ApiError extends Error {
  constructor(status, code, detail) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Sends a GET, or with a `body` a POST. The path is relative, so a proxy may add a prefix. */
export async function call(path, { query, body, signal } = {}) {
  const headers = { "x-requested-with": "console" };
  if (token.get()) headers[TOKEN] = token.get();
  let reply, json;
  try {
    reply = await fetch(`v1/${path}${queryString(query)}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers,
      // A browser would take the token's header along to another host.
      redirect: "error",
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean)),
    });
    json = await reply.json();
  } catch {
    signal?.throwIfAborted();
    const detail = reply
      ? `status ${reply.status} came without the ledger's JSON`
      : "the ledger does not answer";
    throw new ApiError(0, "no-answer", detail);
  }
  if (reply.ok) return json;
  if (reply.status === 401 && path !== "whoami") dispatchEvent(new Event("signed-out"));
  throw new ApiError(
    reply.status,
    json.code,
    json.detail ?? `the answer had status ${reply.status}`,
  );
}

/** `?a=1&b=2` of the members that have a value, or nothing. */
export function queryString(query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/** Runs `work` again `pauseMs` after each run, while the tab is in view and until `signal` aborts. */
export function poll(pauseMs, signal, work) {
  setTimeout(async () => {
    if (signal.aborted) return;
    if (!document.hidden) await work();
    poll(pauseMs, signal, work);
  }, pauseMs);
}
