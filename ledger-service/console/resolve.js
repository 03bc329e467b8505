// The dialog that settles unknown records. Nothing is written before a dry run of the very same verdict.
//
// Invariant: each change names the attempt that the page showed, so the ledger refuses it for any other.

import { call } from "./api.js";
import { el, fill } from "./dom.js";
import { number, plural, sentence } from "./format.js";
import * as parts from "./parts.js";

/** The most changes that the ledger takes in one call. */
const BATCH = 512;
const SHOWN_REFUSALS = 20;

/** `onChanged` is called when the dialog closes, if the page behind it may be out of date. */
export function resolve(records, onChanged) {
  const isSingle = records.length === 1;
  const report = el("div.stack", { role: "status" });
  const close = el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dryRun = el("button.primary", "Dry run");
  const confirm = el("button.danger", { type: "button", disabled: true }, "Resolve");
  const response = isSingle ? responseFields() : null;
  const fields = el(
    "fieldset.stack",
    choice(
      "no",
      "It did not run",
      "The key is freed, and the next retry runs. If it did run, it then runs twice.",
    ),
    choice(
      "yes",
      "It ran",
      isSingle
        ? "No retry runs. Each gets the response below."
        : "No retry runs. Each gets 409 response-not-stored.",
    ),
    response,
    parts.field(
      "How do you know? This goes in the ledger's log with your name.",
      el("input", { name: "reason", required: true, autocomplete: "off" }),
    ),
  );
  const title = isSingle
    ? `Resolve ${parts.shortId(records[0].record)}`
    : `Resolve ${plural(records.length, "record")}`;
  const form = el(
    "form.stack",
    el("div", el("h2", title), el("p.muted", advice(records))),
    fields,
    report,
    el("div.actions", close, dryRun, confirm),
  );
  const dialog = el("dialog", { "aria-label": title }, form);
  /** The verdict of the last dry run, and the records that passed it. */
  let checked = null;
  let isStale = false;

  function allow(result) {
    checked = result?.records.length > 0 ? result : null;
    confirm.disabled = !checked;
    confirm.textContent = checked
      ? `Resolve ${plural(checked.records.length, "record")}`
      : "Resolve";
    dryRun.classList.toggle("primary", !checked);
  }

  /** Returns the records that were accepted and the refusals of the others, or null after a failure. */
  async function send(targets, verdict, isDryRun) {
    const [accepted, refused, focused] = [[], [], document.activeElement];
    fields.disabled = dryRun.disabled = close.disabled = true;
    allow(null);
    try {
      for (let start = 0; start < targets.length; start += BATCH) {
        fill(
          report,
          el("progress", { value: start, max: targets.length, "aria-label": "Records done" }),
        );
        const batch = targets.slice(start, start + BATCH);
        const changes = batch.map(({ record, attempt, request_id, reserved_at }) => ({
          record,
          resolve: { ...verdict, attempt, request_id, reserved_at },
        }));
        const { refusals } = await call("changes", { body: { changes, dry_run: isDryRun } });
        for (const [index, record] of batch.entries()) {
          if (refusals[index]) refused.push({ record, ...refusals[index] });
          else accepted.push(record);
        }
      }
      return { accepted, refused };
    } catch (error) {
      const doubt = `${number(accepted.length)} of ${number(targets.length)} are resolved, and more may be. It is safe to repeat.`;
      fill(report, parts.failure(error), !isDryRun && el("p", doubt));
      return null;
    } finally {
      fields.disabled = dryRun.disabled = close.disabled = false;
      (focused.disabled ? close : focused).focus();
    }
  }

  form.addEventListener("input", () => {
    if (response) response.disabled = form.elements.executed.value !== "yes";
    allow(null);
    fill(report);
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const verdict = verdictOf(new FormData(form));
    const result = await send(records, verdict, true);
    if (!result) return;
    isStale ||= result.refused.some(({ code }) => code !== "invalid");
    const summary = `Dry run: ${plural(result.accepted.length, "record")} would be resolved.`;
    fill(
      report,
      outcome(summary, result.accepted.length > 0 ? effect(verdict) : "", result.refused),
    );
    allow({ verdict, records: result.accepted });
  });
  confirm.addEventListener("click", async () => {
    const { verdict, records: passed } = checked;
    isStale = true;
    const result = await send(passed, verdict, false);
    close.textContent = "Close";
    // A second Escape or the Back button takes the dialog away, and the write goes on without it.
    if (!dialog.isConnected) {
      const done = result
        ? `Resolved ${number(result.accepted.length)} of ${plural(passed.length, "record")}.`
        : "Resolving failed, and some records may still be unknown. It is safe to repeat.";
      parts.toast(done);
      onChanged();
      return;
    }
    if (!result) return;
    const summary = `Resolved ${plural(result.accepted.length, "record")}.`;
    if (result.refused.length > 0) {
      fill(report, outcome(summary, "", result.refused));
      return;
    }
    dialog.close();
    parts.toast(`${summary} ${effect(verdict)}`);
  });
  // Escape must not hide a write that is under way.
  dialog.addEventListener("cancel", (event) => close.disabled && event.preventDefault());
  dialog.addEventListener("close", () => {
    dialog.remove();
    if (isStale) onChanged();
  });
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

function advice(records) {
  if (records.length > 1)
    return "Look in the backend's logs and data first, since all of them get the same verdict.";
  const ids = [...records[0].earlier_request_ids, records[0].request_id].filter(Boolean);
  if (ids.length === 0) return "Look in the backend's logs and data first.";
  return ["First look in the backend's logs and data for ", el("code", ids.join(", ")), "."];
}

function choice(value, name, meaning) {
  const radio = el("input", { type: "radio", name: "executed", value, required: true });
  return el("label.choice", radio, el("span", el("strong", name), el("span.muted", meaning)));
}

function responseFields() {
  const status = el("input", {
    name: "status",
    type: "number",
    min: 200,
    max: 599,
    value: 200,
    required: true,
  });
  const body = el("textarea", {
    name: "body",
    rows: 4,
    spellcheck: "false",
    placeholder: "Without a body, retries get 409 response-not-stored.",
  });
  // A 204 has no body, so the field shows that its text will not be stored.
  status.addEventListener("input", () => {
    body.disabled = Number(status.value) === 204;
  });
  return el(
    "fieldset.response",
    { disabled: true },
    parts.field("Status", status),
    parts.field("Content type", el("input", { name: "type", value: "application/json" })),
    parts.field("Body", body),
  );
}

function verdictOf(data) {
  const verdict = { executed: data.get("executed") === "yes", reason: data.get("reason") };
  if (data.has("status")) verdict.response = { status: Number(data.get("status")) };
  // A response without `body` is stored as a bare status, which leaves nothing to replay.
  if (verdict.response?.status === 204) verdict.response.body = "";
  else if (data.get("body")) {
    const type = data.get("type").trim();
    verdict.response.headers = type ? [{ name: "content-type", value: type }] : [];
    verdict.response.body = data.get("body");
  }
  return verdict;
}

function effect({ executed, response }) {
  if (!executed) return "The next retry runs.";
  if (response?.body === undefined) return "Retries get 409 response-not-stored.";
  return `Retries get your ${response.status} response.`;
}

function outcome(summary, consequence, refused) {
  const item = ({ record, detail }) =>
    el("li", el("code", parts.shortId(record.record)), " ", sentence(detail));
  const rest = refused.length - SHOWN_REFUSALS;
  const refusals = el(
    "div.notice.warn",
    el(
      "div",
      el("strong", `${plural(refused.length, "record")} refused`),
      el("ul", refused.slice(0, SHOWN_REFUSALS).map(item)),
      rest > 0 && `and ${number(rest)} more`,
    ),
  );
  return [
    el("div.notice", el("p", el("strong", summary), " ", consequence)),
    refused.length > 0 && refusals,
  ];
}
