// One conversation as a timeline: its task, each event with what repeated, and what operators did.

import { act, cached, download } from "./api.js";
import { $, badge, button, changed, h, more, show } from "./dom.js";
import { actionBadge, dollars, number, outcomeBadge, resumed, stateBadges, tenantName, tokens, when } from "./words.js";

const SHOWN_BEFORE = 2;
const LEAD_IN = 600;
const PAGE = 30;
const load = cached(3000);
const CHANGES = {
  pause: "Paused", resume: "Resumed", reset: "Reset", set: "Settings changed", unset: "Settings unset",
  save: "Settings saved", disable: "Rule disabled", enable: "Rule enabled", stop: "Stop was pressed",
  allow: "Marked as not a loop", disallow: "Counts as a loop again",
};
const CHANNELS = { reasoning: "reasoning", content: "answer", tool_arguments: "tool arguments" };
let opened = { id: "", pages: 1 };

// Long text scrolls, so it must take the focus to be read by keyboard.
const text = (...parts) => h("pre", { tabindex: "0" }, parts);

function message(each) {
  const mark = (content) => (each.repeated ? h("mark", {}, content) : content);
  const lines = [
    each.reasoning && h("em", {}, mark(each.reasoning)),
    each.text && mark(each.text),
    ...each.calls.map((call) => mark(`${call.name}(${call.arguments})`)),
  ].filter(Boolean);
  const who = h("span", { class: "who" }, each.role, h("small", {}, ` #${each.index}`));
  const body = text(...lines.flatMap((line, index) => (index ? ["\n", line] : [line])));
  return h("div", { class: "message" }, who, body);
}

function stream({ channel, text: whole, offset, start, keep, end }) {
  const characters = [...whole]; // The offsets count code points, and JavaScript's do not.
  const part = (from, to) => characters.slice(from, to).join("");
  const from = Math.max(0, start - LEAD_IN);
  const body = text(
    offset + from > 0 && h("em", {}, `[${number(offset + from)} earlier characters] `),
    part(from, start),
    h("mark", { class: "first" }, part(start, keep)),
    h("mark", {}, part(keep, end)),
  );
  return h("div", { class: "message" }, h("span", { class: "who" }, CHANNELS[channel]), body);
}

const signature = ({ repeated, ...rest }) => JSON.stringify(rest);

// Folds away what comes before the loop, and what the event before this one has shown already.
function context(event, previous) {
  const kept = event.context;
  if (!kept) return h("p", { class: "empty" }, "No text was kept with this event.");
  const first = kept.messages.findIndex((each) => each.repeated);
  const seen = new Set(previous?.context?.messages.map(signature));
  const fresh = kept.messages.findLastIndex((each) => seen.has(signature(each))) + 1;
  const last = kept.messages.length - 1;
  const folded = Math.max(0, (first < 0 ? last + 1 : first) - SHOWN_BEFORE, Math.min(fresh, last));
  const earlier = kept.messages.slice(0, folded).map(message);
  const title = event.action === "observe" ? "Note that enforce mode would send" : "Note to the model";
  return [
    folded > 0 && h("details", {}, h("summary", {}, `Earlier messages (${folded})`), earlier),
    kept.messages.slice(folded).map(message),
    kept.stream && stream(kept.stream),
    kept.note && h("div", { class: "message note" }, h("span", { class: "who" }, title), text(kept.note)),
  ].flat();
}

function overrule(event, status) {
  const path = `events/${encodeURIComponent(event.id)}`;
  const allow = (scope, done) => () => act(`${path}/allow`, { scope }, `That repetition is now let through ${done}.`);
  const save = () => download(`${path}/case`, `false-alarm-${event.id}.jsonl`);
  const own = status.allowed.some((each) => each.event === event.id);
  return h("div", { class: "row" }, [
    own && button("disallow", "Count it as a loop again", () => act(`${path}/disallow`, {}, "It counts as a loop again.")),
    !own && button("allow", "This was not a loop", allow("conversation", "in this conversation")),
    button("allow-model", "Let it through for this model", allow("model", "for this model")),
    button("export", "Export as false alarm", save),
  ]);
}

function entry(event, previous, status) {
  const marks = [actionBadge(event), " ", outcomeBadge(event)];
  const head = h(
    "div",
    { class: "head" },
    h("h2", {}, h("code", {}, event.rule), " ", marks),
    h("span", { class: "dim" }, when(event.timestamp), ` · turn ${event.turnIndex} · ${event.model.id}`),
  );
  const { input, output } = event.tokensAfterCut;
  const after = input + output > 0 &&
    ` After enforce mode would have acted, ${number(output)} more output tokens and ${number(input)} input tokens were spent.`;
  const body = [h("p", {}, `${event.evidence.summary}.`, after), context(event, previous)];
  return h("li", { class: "card", "data-key": event.id }, head, body, event.context && event.kind === "loop" && overrule(event, status));
}

function changeEntry({ position, action, conversation: scope, details, timestamp }, id) {
  const wider = scope === id ? "" : scope ? ", for the whole tenant" : ", for all conversations";
  const what = details.settings ?? details.keys ?? details.rule;
  return h("li", { class: "card change head", "data-key": `change ${position}` },
    h("h2", {}, CHANGES[action] ?? action, wider, " ", what && h("code", {}, JSON.stringify(what))),
    h("span", { class: "dim" }, when(timestamp)));
}

function budgetOf({ limits, used }) {
  const amount = (name, value) => (name === "cost" ? dollars(value) : number(Math.round(value)));
  const lines = Object.entries(limits).filter(([, limit]) => limit).map(([name, limit]) =>
    h("span", { class: "budget" },
      h("meter", { value: used[name] ?? 0, max: limit, low: limit * 0.8, high: limit * 0.999, optimum: 0, "aria-label": name }),
      ` ${amount(name, used[name] ?? 0)} of ${amount(name, limit)} ${name === "cost" ? "" : name}`));
  return ["Budget", lines];
}

function taskEntry({ task, conversation: own, budget }) {
  const facts = own && [
    own.session && ["Session", own.session],
    ["Tenant", tenantName(own.tenant)],
    ["Model", own.model],
    ["Turns", number(own.turns)],
    ["Spend", `${number(tokens(own))} tokens${own.cost === null ? "" : `, ${dollars(own.cost)}`}`],
    budget ? budgetOf(budget) : ["Budget", "none"],
    ["Last activity", when(own.last)],
  ].filter(Boolean);
  return h("li", { class: "card", "data-key": "task" },
    h("div", { class: "head" }, h("h2", {}, "Task"), own && h("span", { class: "dim" }, when(own.started))),
    h("p", { class: "task" }, task || "No title is kept for this conversation."),
    facts && h("dl", {}, facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))));
}

function showActions(id, status, own) {
  const paused = status.paused.includes(id);
  const change = (path, done) => () => act(path, { conversation: id }, done);
  const toggle = (event) => (event.target.dataset.paused ? change("resume", resumed) : change("pause", "Paused."))();
  show(
    $("conversation-actions"),
    h("span", {}, own ? stateBadges(own) : status.paused_by.length > 0 && badge("paused", "warn")),
    button(`pause ${id}`, `${paused ? "Resume" : "Pause"} conversation`, toggle, { "data-paused": paused ? "yes" : "" }),
    button(`reset ${id}`, "Reset", change("reset", "Earlier turns and spend no longer count.")),
    h("a", { href: `#/control/${encodeURIComponent(id)}`, "data-key": "settings" }, "Rules and settings"),
  );
}

export async function conversation(id, status) {
  if (opened.id !== id) {
    opened = { id, pages: 1 };
    show($("timeline"));
    show($("conversation-actions"));
  }
  $("conversation-id").textContent = id;
  const answer = await load(`conversations/${encodeURIComponent(id)}`, { limit: PAGE * opened.pages });
  const events = answer.events.toSorted((a, b) => a.timestamp.localeCompare(b.timestamp));
  const entries = [
    ...events.map((event, index) => [event.timestamp, entry(event, events[index - 1], status)]),
    ...answer.changes.filter((each) => each.details.changed !== false).map((each) => [each.timestamp, changeEntry(each, id)]),
  ].sort((a, b) => a[0].localeCompare(b[0]));
  const earlier = () => ((opened.pages += 1), changed());
  showActions(id, status, answer.conversation);
  show(
    $("timeline"),
    taskEntry(answer),
    answer.more && h("li", { "data-key": "earlier" }, more("Show earlier events", earlier)),
    entries.map(([, node]) => node),
    !events.length && h("li", { class: "card empty", "data-key": "none" }, "No loop was detected here."),
  );
}
