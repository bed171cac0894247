// Signing in, choosing the page, and keeping it current.

import { SignedOut, act, get, signIn, signOut, signedIn } from "./api.js";
import { control } from "./control.js";
import { conversation } from "./conversation.js";
import { conversations } from "./conversations.js";
import { $, badge, button, h, show } from "./dom.js";
import { overview } from "./overview.js";
import { MODES, checksOn, scopeName } from "./words.js";

const PAGES = { overview, conversations, conversation, control };
const LISTED = 5;
const REFRESH_MS = 1000;
let shown = "";
let queue = Promise.resolve();

function route() {
  const [, page, id = ""] = location.hash.match(/^#\/(conversations|conversation(?=\/.)|control)(?:\/([^?]+))?(?:\?.*)?$/) ?? [];
  try {
    return [page ?? "overview", decodeURIComponent(id)];
  } catch {
    return ["overview", ""];
  }
}

function open(page) {
  if (page === shown) return;
  for (const name of ["sign-in", ...Object.keys(PAGES)]) $(name).hidden = name !== page;
  for (const part of document.querySelectorAll(".private")) part.hidden = page === "sign-in";
  for (const name of ["overview", "conversations", "control"]) $(`to-${name}`).setAttribute("aria-current", name === page && "page");
  if (page === "sign-in") $("token").focus();
  else if (shown) $(page).querySelector("h1").focus();
  shown = page;
}

function trouble(text) {
  if ($("trouble").textContent !== text) $("trouble").textContent = text;
  $("trouble").hidden = !text;
}

// The mode is that of the page's task, if it has one. Everything that departs from it is listed.
function showState(status) {
  const mode = badge(...MODES[status.paused_by.length ? "off" : status.mode]);
  show($("badges"), status.store !== "ok" && badge("store down", "bad"), " ", mode);
  const turnOn = (scope) => button("on", "Turn on", () => act("resume", { conversation: scope }, checksOn));
  const items = [
    ...status.paused.map((scope) => h("li", { "data-key": `off ${scope}` }, "Checks are off for ", scopeName(scope, status.names), " ", turnOn(scope))),
    ...status.other_modes.map(({ scope, mode: own }) => h("li", { "data-key": `mode ${scope}` }, scopeName(scope, status.names), `: ${MODES[own][0]}`)),
  ];
  const rest = items.length > LISTED &&
    h("details", {}, h("summary", {}, `${items.length - LISTED} more`), h("ul", {}, items.slice(LISTED)));
  show($("exceptions"), items.length > 0 && h("ul", {}, items.slice(0, LISTED)), rest);
}

async function render() {
  if (!signedIn()) return open("sign-in");
  const [page, id] = route();
  try {
    const status = await get("status", { conversation: id });
    showState(status);
    open(page);
    await PAGES[page](id, status);
    trouble("");
  } catch (error) {
    trouble(error.message);
    if (error instanceof SignedOut) {
      signOut();
      open("sign-in");
    }
  }
}

// One render at a time, so that a slow answer cannot overwrite a newer one.
const refresh = () => (queue = queue.then(render));

async function keepRefreshing() {
  if (!document.hidden || !shown) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("token").value);
  $("sign-in").reset();
  refresh();
});
$("sign-out").addEventListener("click", () => {
  signOut();
  location.reload(); // Leaves no task's text in the page.
});
addEventListener("hashchange", refresh);
addEventListener("changed", refresh);
keepRefreshing();
