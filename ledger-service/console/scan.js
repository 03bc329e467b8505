// Reads the pages of a search one after another, shows how far it is, and can be stopped.

import { call } from "./api.js";
import { el, fill } from "./dom.js";
import { number, plural } from "./format.js";
import { failure } from "./parts.js";

/**
 * Runs each of `queries` to its end, and pauses whenever it has found `pauseAfter` more records.
 * `onChange` gets all records so far that `keep` accepts, and whether there are no more. Returns the
 * element that shows the progress.
 */
export function scan({ queries, keep = () => true, pauseAfter, signal, onChange }) {
  const found = new Map();
  const pending = [...queries];
  let [cursor, rowsRead, rowsEstimated] = [null, 0, undefined];
  let isRunning = false;
  let isStopping = false;

  const [summary, detail, problem] = [el("strong"), el("span.muted"), el("div")];
  const bar = el("progress", { "aria-label": "Progress of the search" });
  const toggle = el("button", { type: "button", onclick: pauseOrContinue });
  const status = el("div.scan", el("p", summary, " ", detail), bar, toggle);

  function pauseOrContinue() {
    if (isRunning) isStopping = true;
    else run();
  }

  function describe() {
    const isOver = pending.length === 0;
    const total = rowsEstimated > rowsRead ? ` of about ${number(rowsEstimated)}` : "";
    const read = `${number(rowsRead)}${total} rows`;
    status.hidden = (isOver && found.size === 0) || problem.hasChildNodes();
    summary.textContent = plural(found.size, "record") + (isOver ? "" : " so far");
    if (isOver) detail.textContent = "";
    else if (isRunning) detail.textContent = `Read ${read}…`;
    else
      detail.textContent = `Paused after ${read}. More may match, and they may be older or newer.`;
    bar.hidden = !isRunning;
    if (total) bar.value = rowsRead / rowsEstimated;
    else bar.removeAttribute("value");
    toggle.hidden = isOver;
    toggle.textContent = isRunning ? "Pause" : "Continue";
    // A screen reader hears of the result, and not of every page.
    summary.role = isRunning ? null : "status";
  }

  async function readPage() {
    // Only a search of several pages is worth an estimate of the store's size.
    const estimate = cursor !== null && rowsEstimated === undefined;
    const page = await call("records", { query: { ...pending[0], cursor, estimate }, signal });
    if (estimate) rowsEstimated = page.rows_estimated;
    rowsRead += page.rows_read;
    cursor = page.next;
    if (cursor === null) {
      pending.shift();
      [rowsRead, rowsEstimated] = [0, undefined];
    }
    // A store may show one record on several pages.
    const added = page.records.filter((record) => keep(record) && !found.has(record.record));
    for (const record of added) found.set(record.record, record);
    if (added.length > 0 || pending.length === 0)
      onChange([...found.values()], pending.length === 0);
  }

  async function run() {
    const enough = found.size + pauseAfter;
    [isRunning, isStopping] = [true, false];
    fill(problem);
    try {
      while (pending.length > 0 && !isStopping && found.size < enough) {
        describe();
        await readPage();
      }
    } catch (error) {
      if (signal.aborted) return;
      // A cursor does not outlast a failover, so the next try starts this query again.
      [cursor, rowsRead] = [null, 0];
      fill(problem, failure(error, error.code !== "invalid" && run));
    }
    isRunning = false;
    describe();
  }

  run();
  return el("div", status, problem);
}
