// One task: its instruction and spend, its live reply, the story of each stall, and its controls.

import { act, cached } from "./api.js";
import { $, ask, button, changed, choice, h, more, show } from "./dom.js";
import { message, story, text } from "./stall.js";
import { streams } from "./streams.js";
import { CHANGES, both, budgetWords, callerName, checksOn, measured, number, sentence, spent, stateBadges, taskName, when, whyNeeded } from "./words.js";

const PAGE = 30;
const load = cached(2000);
const NOTICES = { budget_low: "is running low", budget_spent: "is spent", budget_watched: "is spent, and only watched" };
let opened = { id: "", pages: 1 };

const line = (key, timestamp, title, ...body) => h("li", { class: "card change", "data-key": key },
  h("div", { class: "head" }, h("h2", {}, title), h("span", { class: "dim" }, when(timestamp))), body);

// An event that is no loop: a budget's note or halt, a stop, or an error that was cleared.
function notice({ id, kind, timestamp, details, evidence, context: kept }) {
  const title = kind in NOTICES ? budgetWords(details, NOTICES[kind]) : sentence(evidence.summary);
  return line(id, timestamp, title,
    kept?.note && h("details", {}, h("summary", {}, "The note for the model"), text(kept.note)),
    kept?.messages.length > 0 && h("details", {}, h("summary", {}, "The latest messages"), kept.messages.map(message)));
}

function change({ position, action, conversation: scope, details, timestamp }, id) {
  const wider = scope === id ? "" : scope ? ", for all tasks of its caller" : ", for all tasks";
  const what = details.settings ?? details.keys ?? details.rule;
  return line(`change ${position}`, timestamp, [CHANGES[action] ?? action, wider, " ", what && h("code", {}, JSON.stringify(what))]);
}

function budgetOf({ budget: { limits, used: counted }, conversation: own, under_way: open }) {
  const now = spent(open);
  const used = { ...counted, cost: (counted.cost ?? 0) + now.cost, tokens: (counted.tokens ?? 0) + now.size };
  const hedge = spent(own).hedge || now.hedge;
  return Object.entries(limits).filter(([, limit]) => limit).map(([name, limit]) =>
    h("span", { class: "budget" },
      h("meter", { value: used[name] ?? 0, max: limit, low: limit * 0.8, high: limit * 0.999, optimum: 0, "aria-label": name }),
      ` ${measured(name, used[name] ?? 0, hedge)} of ${measured(name, limit)}`));
}

// A request is counted when it ends, so what the open ones have used is added as an estimate.
function spendOf({ conversation: own, under_way: open }) {
  const [done, now] = [spent(own), spent(open)];
  const cost = done.cost === null && now.cost === null ? null : done.cost + now.cost;
  return { cost, size: done.size + now.size, hedge: done.hedge || now.hedge };
}

function showTask(id, answer) {
  const { conversation: own, budget } = answer;
  const facts = own && [
    ["Spent", both(spendOf(answer))],
    ["Budget", budget ? budgetOf(answer) : "none"],
    ["Turns", number(own.turns)],
    ["Model", own.model],
    ["Caller", callerName(own.tenant)],
    own.session && ["Session", own.session],
    ["Started", when(own.started)],
    ["Last activity", when(own.last)],
    ["Id, for commands", h("code", {}, id)],
  ].filter(Boolean);
  show($("task"),
    own?.needs_you && h("p", { class: "needed bad", "data-key": "needed" }, whyNeeded(own.needs_you)),
    facts ? h("dl", { "data-key": "facts" }, facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))) : h("p", {}, "Only its stalls are still kept."),
    own?.instruction && own.instruction !== own.name && h("details", { "data-key": "instruction" }, h("summary", {}, "Its instruction"), text(own.instruction)));
}

async function reset(id) {
  const words = "Its budget starts again from nothing, and its earlier turns no longer count as repeats. Reports still show what it spent. This cannot be undone.";
  if (await ask("Reset this task?", h("p", {}, words), { yes: "Reset spend and loop counts" })) act("reset", { conversation: id }, "The task's budget and loop counts start again.");
}

function showControls(id, status) {
  const isOff = status.paused.includes(id);
  const toggle = (event) => (event.target.dataset.off ? act("resume", { conversation: id }, checksOn) : act("pause", { conversation: id }, "Checks are off for this task."));
  show($("task-controls"),
    h("div", { class: "head" }, h("h2", {}, "Controls"), h("a", { href: `#/control/${encodeURIComponent(id)}` }, "Budget, settings and rules for this task")),
    choice(button(`checks ${id}`, `Turn checks ${isOff ? "on" : "off"}`, toggle, { "data-off": isOff ? "yes" : "" }),
      isOff ? "loopbreak looks for loops in this task again." : "The agent keeps running, and loopbreak stops looking for its loops. Budgets still hold."),
    choice(button(`reset ${id}`, "Reset…", () => reset(id)), "Gives the task its whole budget again, and forgets what it has repeated. You are asked first."));
}

function showTimeline(id, { events, stalls, changes, more: hasMore }, status) {
  const byId = new Map(events.map((event) => [event.id, event]));
  const entries = [
    ...stalls.map((stall) => [stall.timestamp, story(stall, stall.events.map((each) => byId.get(each)), status)]),
    ...events.filter((event) => event.kind !== "loop").map((event) => [event.timestamp, notice(event)]),
    ...changes.filter((each) => each.details.changed !== false).map((each) => [each.timestamp, change(each, id)]),
  ].sort((a, b) => a[0].localeCompare(b[0]));
  show($("timeline"),
    hasMore && h("li", { "data-key": "earlier" }, more("Show earlier stalls", () => ((opened.pages += 1), changed()))),
    entries.map(([, node]) => node),
    !stalls.length && !hasMore && h("li", { class: "card change dim", "data-key": "none" }, "This task has not stalled."));
}

export async function conversation(id, status) {
  if (opened.id !== id) {
    opened = { id, pages: 1 };
    for (const part of ["task-name", "task-states", "task", "timeline", "task-controls"]) show($(part));
  }
  streams(id);
  const answer = await load(`conversations/${encodeURIComponent(id)}`, { limit: PAGE * opened.pages });
  const own = answer.conversation;
  const exists = Boolean(own) || answer.events.length > 0;
  $("timeline").hidden = $("task-controls").hidden = !exists;
  show($("task-name"), exists ? taskName(id, own?.name || answer.task) : "Task not found");
  show($("task-states"), own && stateBadges(own));
  if (!exists) return show($("task"), h("p", {}, "No task has the id ", h("code", {}, id), ". It may have expired. ", h("a", { href: "#/conversations" }, "See all tasks")));
  showTask(id, answer);
  showTimeline(id, answer, status);
  showControls(id, status);
}
