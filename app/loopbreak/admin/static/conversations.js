// Finding a conversation: search, filters and paging.

import { cached } from "./api.js";
import { $, button, changed, h, show, table } from "./dom.js";
import { dollars, number, stateBadges, tenantName, titled, tokens, when } from "./words.js";

const PAGE = 25;
const TYPING_MS = 200;
const load = cached(2500);
let offset = 0;
let typing;

// What is chosen stays a choice, even once no conversation has it.
function offer(name, values, label = (value) => value) {
  const select = $("filters").elements[name];
  const all = [...new Set(["", ...values, select.value])];
  show(select, all.map((value) => h("option", { value, "data-key": value }, value ? label(value) : "any")));
}

function showPaging(total) {
  const turn = (key, text, step, possible) =>
    button(key, text, () => ((offset = Math.max(0, offset + step)), changed()), { disabled: possible ? undefined : "" });
  show($("paging"), (total > PAGE || offset > 0) && [
    turn("previous", "Previous", -PAGE, offset > 0),
    h("span", { class: "dim" }, `Page ${offset / PAGE + 1} of ${Math.max(1, Math.ceil(total / PAGE))}`),
    turn("next", "Next", PAGE, offset + PAGE < total),
  ]);
}

export async function conversations() {
  const filters = Object.fromEntries(new FormData($("filters")));
  const answer = await load("conversations", { ...filters, offset, limit: PAGE });
  const rows = answer.conversations.map((each) => [
    each.id,
    titled(each.id, each.title || each.session, each.title && each.session),
    tenantName(each.tenant),
    each.model,
    number(each.turns),
    number(each.loops),
    number(tokens(each)),
    dollars(each.cost),
    stateBadges(each),
    when(each.last),
  ]);
  const headings = ["Task", "Tenant", "Model", "Turns", "Loops", "Tokens", "Cost", "State", "Last activity"];
  show($("list"), table(headings, rows, answer.models.length ? "No conversation matches." : "There has been no conversation yet."));
  $("found").textContent = `${number(answer.total)} found`;
  offer("tenant", answer.tenants, tenantName);
  offer("model", answer.models);
  showPaging(answer.total);
}

$("filters").addEventListener("submit", (event) => event.preventDefault());
$("filters").addEventListener("input", () => {
  offset = 0;
  clearTimeout(typing);
  typing = setTimeout(changed, TYPING_MS);
});
