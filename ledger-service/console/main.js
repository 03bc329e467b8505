// Signs in, and shows the view that the address names after its `#`.

import { call, token } from "./api.js";
import { el, fill } from "./dom.js";
import { sentence } from "./format.js";
import { overview } from "./overview.js";
import { failure, field, heading, load, showUnknownCount } from "./parts.js";
import { record } from "./record.js";
import { search } from "./search.js";
import { unknown } from "./unknown.js";

const VIEWS = new Map([
  ["", overview],
  ["search", search],
  ["unknown", unknown],
  ["records", record],
]);

const [main, nav, account] = ["main", "nav", "#account"].map((it) => document.querySelector(it));

/** The ledger's answer to `whoami`, while signed in. */
let user = null;
/** Aborts the calls of the view that is open. */
let leaving = new AbortController();

function show() {
  if (!user) return;
  fill(main, view());
  focusView();
}

function focusView() {
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function view() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [, name, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  const render = VIEWS.get(name);
  if (!render) return heading("No such page", "The console has nothing at this address.");
  if (render !== overview) {
    // The view itself reports a ledger that fails, so the count beside the link need not.
    call("overview", { signal }).then(
      (it) => showUnknownCount(it.unknown?.records),
      () => {},
    );
  }
  return render({
    id,
    params: Object.fromEntries(new URLSearchParams(query)),
    user,
    signal,
    reload: show,
  });
}

async function start() {
  leaving.abort();
  user = null;
  nav.hidden = true;
  fill(account);
  document.title = "Idempotency ledger";
  await load(main, "the console", async () => {
    try {
      user = await call("whoami");
    } catch (error) {
      if (error.status === 401) return signInForm();
      if (error.status === 403) return closed(error);
      throw error;
    }
    nav.hidden = false;
    fill(account, identity());
    return view();
  });
  focusView();
}

function identity() {
  const signOut = () => {
    token.forget();
    // The page also remembers the last key that was typed, which the next person must not see.
    location.reload();
  };
  return [
    !user.name.startsWith("(") && el("bdi", user.name),
    el("span.chip", { title: `Ledger ${user.version}` }, user.operator ? "Operator" : "Viewer"),
    token.get() && el("button.quiet", { onclick: signOut }, "Sign out"),
  ];
}

function signInForm() {
  const wasRefused = token.get() !== null;
  token.forget();
  // It has no name, so that no form could ever put it in a URL.
  const input = el("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
    pattern: "[ -~]*",
    title: "A token has only ASCII characters.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    start();
  };
  return el(
    "form.card.narrow",
    { onsubmit },
    el("h1", "Sign in"),
    el(
      "p.muted",
      "Use an operator's or a viewer's token of this ledger. It is kept in this tab until you close it.",
    ),
    wasRefused && failure(new Error("the ledger does not take that token")),
    field("Token", input),
    el("button.primary", "Sign in"),
  );
}

function closed(refusal) {
  const flags = [el("code", "--operator-token"), " or ", el("code", "--viewer-token")];
  return el(
    "div.card.narrow",
    el("h1", "The console is closed"),
    el("p", sentence(refusal.message)),
    el("p.muted", "To sign in here, start the ledger with ", flags, "."),
  );
}

addEventListener("hashchange", show);
addEventListener("signed-out", () => user && start());
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !user) return;
  event.preventDefault();
  const key = main.querySelector("[role=search] input");
  if (key) key.focus();
  else location.hash = "#/search";
});
start();
