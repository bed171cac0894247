// Finding a task: search, filters and paging. They are kept in the address, so a reload or a link has them too.

import { cached } from "./api.js";
import { $, button, changed, h, show, table } from "./dom.js";
import { STATES, amount, callerName, count, number, spent, stateBadges, taskLink, when, whyNeeded } from "./words.js";

const PAGE = 25;
const TYPING_MS = 200;
const load = cached(2500);
const form = $("filters");
let typing;
let filled = null;

const query = () => Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*\??/, "")));

function remember(fields) {
  const text = String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
  history.replaceState(null, "", `#/conversations${text && "?"}${text}`);
  filled = location.hash;
}

// What is chosen stays a choice, even once no task has it.
function offer(name, values, label = (value) => value) {
  const all = [...new Set(["", ...values, query()[name] ?? ""])];
  show(form.elements[name], all.map((value) => h("option", { value, "data-key": value }, value ? label(value) : "any")));
}

function showFilters({ tenants, models }) {
  offer("state", Object.keys(STATES), (state) => STATES[state][0]);
  offer("tenant", tenants, callerName);
  offer("model", models);
  if (filled === location.hash) return;
  filled = location.hash;
  const fields = { order: "last", ...query() };
  for (const field of form.elements) {
    if (field.type === "checkbox") field.checked = field.name in fields;
    else field.value = fields[field.name] ?? "";
  }
}

function showPaging(total, offset) {
  const step = (rows) => () => (remember({ ...query(), offset: Math.max(0, Number(query().offset ?? 0) + rows) }), changed());
  const turn = (text, rows, possible) => button(text, text, step(rows), { disabled: possible ? undefined : "" });
  show($("paging"), (total > PAGE || offset > 0) && [
    turn("Previous", -PAGE, offset > 0),
    h("span", { class: "dim" }, `Page ${Math.ceil(offset / PAGE) + 1} of ${Math.max(1, Math.ceil(total / PAGE))}`),
    turn("Next", PAGE, offset + PAGE < total),
  ]);
}

export async function conversations() {
  const answer = await load("conversations", { ...query(), limit: PAGE });
  const rows = answer.conversations.map((each) => [
    each.id,
    [taskLink(each.id, each.name), each.needs_you && h("div", { class: "dim" }, whyNeeded(each.needs_you))],
    stateBadges(each),
    each.upstream_calls || !each.states.includes("running") ? amount(spent(each)) : h("span", { class: "dim" }, "not counted yet"),
    number(each.turns),
    each.model,
    callerName(each.tenant),
    when(each.last),
  ]);
  const headings = ["Task", "State", "Spent", "Turns", "Model", "Caller", "Last activity"];
  show($("list"), table(headings, rows, answer.models.length ? "No task matches." : "There has been no task yet."));
  $("found").textContent = count(answer.total, "task");
  showFilters(answer);
  showPaging(answer.total, Number(query().offset ?? 0));
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  remember(Object.fromEntries(new FormData(form)));
  clearTimeout(typing);
  typing = setTimeout(changed, TYPING_MS);
});
