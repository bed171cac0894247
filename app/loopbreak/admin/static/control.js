// The mode, settings and rules, for all tasks or for one; what is let through; learned fixes; past changes.

import { act, cached, download } from "./api.js";
import { $, ask, badge, button, changed, choice, h, more, show, table } from "./dom.js";
import { CHANGES, callerName, checksOn, scopeName, when, withCode } from "./words.js";

const PAGE = 50;
const MODES = {
  enforce: ["Stop loops", "Warns a looping model, asks it again, and halts it if that does not help."],
  watch: ["Only watch", "Records loops and what they cost, and changes nothing."],
};
const RULES = { block: ["stops loops", "good"], halt: ["stops loops", "good"], advise: ["warns the model", "info"], observe: ["only records", "info"], off: ["off"] };
const [loadSettings, loadChanges, loadFixes] = [cached(5000), cached(10000), cached(10000)];
const shown = { changes: PAGE, fixes: PAGE };
let conversation = "";

const showMore = (list) => more("Show more", () => ((shown[list] += PAGE), changed()));
const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const apply = (assignment) => act("set", { assignments: [assignment], conversation }, `${assignment} holds for 24 hours, unless you keep it.`);

function showModes(status, settings) {
  const current = settings.find(({ key }) => key === "mode").value;
  const isOff = status.paused.includes(conversation);
  const toggle = (event) => (event.target.dataset.off ? act("resume", { conversation }, checksOn) : act("pause", { conversation }, "Checks are off."));
  show($("modes"),
    h("div", { class: "head" }, h("h2", {}, "Mode"), h("span", { class: "dim" }, "A new mode lasts 24 hours, unless you keep it.")),
    Object.entries(MODES).map(([mode, [name, meaning]]) => choice(button(mode, name, () => apply(`mode=${mode}`), { "aria-pressed": current === mode }), meaning)),
    choice(button("checks", `Turn checks ${isOff ? "on" : "off"}`, toggle, { "data-off": isOff ? "yes" : "" }),
      isOff ? "Checks are off. This brings the mode above back." : "Agents keep running, and no loop is looked for until you turn checks on. Budgets still hold."));
}

async function edit({ key, value, meaning, choices }) {
  const field = choices.length
    ? h("select", {}, choices.map((each) => h("option", { value: written(each), selected: each === value ? "" : undefined }, written(each) || "not set")))
    : h("input", { value: written(value), autocomplete: "off", spellcheck: "false" });
  const lasts = await ask(key, [h("p", {}, withCode(meaning)), h("label", { class: "row" }, "New value ", field)], { day: "Apply for 24 hours", kept: "Apply and keep" });
  if (lasts && (await apply(`${key}=${field.value}`)) && lasts === "kept") keep(key, conversation);
}

const keep = (key, scope) => act("save", { keys: [key], conversation: scope }, `${key} is kept until you undo it.`);

function showSettings(settings) {
  // The tables of rules, tools, words and templates have no fixed keys, so the box below the list changes them.
  const listed = settings.filter(({ key, value }) => key !== "mode" && (key.includes(".") || typeof value !== "object"));
  // Whoever comes from a task that is out of budget is looking for its limits.
  const rows = listed.toSorted((a, b) => b.key.startsWith("budget.") - a.key.startsWith("budget.")).map((each) => [
    each.key,
    [h("code", {}, each.key), h("div", { class: "dim" }, withCode(each.meaning))],
    each.value === "" ? h("span", { class: "dim" }, "not set") : h("code", {}, written(each.value)),
    button("change", "Change…", (event) => edit(JSON.parse(event.target.dataset.setting)), { "aria-label": `Change ${each.key}`, "data-setting": JSON.stringify(each) }),
  ]);
  show($("settings"), table(["Setting", "Now", ""], rows));
}

function showRules(status) {
  const rows = status.rules.map(({ id, action, off_until: options, summary }) => {
    const toggle = ({ target: { dataset: { turn } } }) => act(turn === "on" ? "enable" : "disable", { rule: id, conversation }, `${id} is turned ${turn}.`);
    const turn = action === "off" ? "on" : "off";
    const waits = action !== "off" && options.length > 0;
    return [
      id,
      [h("code", {}, id), h("div", { class: "dim" }, withCode(summary))],
      badge(...RULES[waits ? "off" : action]),
      waits ? button("set", "Set up…", () => edit({ key: `rules.${id}.${options[0]}`, value: 0, meaning: summary, choices: [] }), { "aria-label": `Set up ${id}` })
        : button("toggle", `Turn ${turn}`, toggle, { "aria-label": `Turn ${turn} ${id}`, "data-turn": turn }),
    ];
  });
  show($("rules"), table(["Rule", "Now", ""], rows));
}

function showChanged(status) {
  const listed = status.changed.filter((each) => !conversation || each.conversation === conversation);
  const rows = listed.map(({ key, value, conversation: scope, saved, expires }) => [
    JSON.stringify([scope, key, saved]),
    h("code", {}, `${key} = ${JSON.stringify(value)}`),
    scopeName(scope, status.names),
    saved ? "you undo it" : when(expires),
    [
      !saved && button("keep", "Keep", () => keep(key, scope), { "aria-label": `Keep ${key}` }),
      " ",
      button("undo", "Undo", () => act("unset", { keys: [key], conversation: scope, saved }, `${key} has its earlier value again.`), { "aria-label": `Undo ${key}` }),
    ],
  ]);
  const ignored = Object.values(status.ignored).map((problem) => h("p", {}, badge("ignored", "bad"), " ", problem));
  const elsewhere = status.changed.length > listed.length &&
    h("p", { class: "dim" }, "Other changes are listed under ", h("a", { href: "#/control" }, "all tasks"), ".");
  show($("changed"), table(["Setting", "For", "Until", ""], rows, "No setting has been changed."), ignored, elsewhere);
}

function showAllowed({ allowed, names }) {
  const rows = allowed.map(({ event, scope, summary }) => [
    `${event} ${scope}`,
    summary,
    scopeName(scope, names),
    button("undo", "Count it as a loop", () => act(`events/${encodeURIComponent(event)}/disallow`, {}, "It counts as a loop again.")),
  ]);
  show($("allowed"), table(["Repetition", "Let through for", ""], rows, "Nothing has been marked as not a loop."));
}

function showFixes({ fixes }) {
  const rows = fixes.slice(-shown.fixes).reverse().map(({ id, tenant, error, fix }) => [
    `${tenant} ${id}`,
    h("details", {}, h("summary", {}, error.slice(0, 80)), h("pre", { tabindex: "0" }, `${error}\n\n${fix}`)),
    callerName(tenant),
    button("forget", "Forget", () => act(`fixes?${new URLSearchParams({ tenant, id })}`, undefined, "Forgotten.", "DELETE")),
  ]);
  show($("fixes"), table(["Error and fix", "Caller", ""], rows, "No fix has been learned."), fixes.length > rows.length && showMore("fixes"));
}

function showChanges({ changes }) {
  const rows = changes.slice(-shown.changes).reverse().map(({ position, timestamp, action, details, conversation: scope, name, address }) => {
    const what = details.settings ?? details.keys ?? details.rule;
    return [position, [CHANGES[action] ?? action, " ", what && h("code", {}, JSON.stringify(what))], scopeName(scope, { [scope]: name }), when(timestamp), address];
  });
  show($("changes"), table(["Change", "For", "Time", "From"], rows, "Nothing has been changed."), changes.length > rows.length && showMore("changes"));
}

export async function control(id, status) {
  conversation = id;
  const { settings } = await loadSettings("settings", { conversation });
  show($("control-title"), "Control: ", scopeName(id, status.names));
  showModes(status, settings);
  showChanged(status);
  showSettings(settings);
  showRules(status);
  showAllowed(status);
  showChanges(await loadChanges("changes", { limit: Math.min(shown.changes + 1, 10000) }));
  showFixes(await loadFixes("fixes"));
}

$("set").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await apply($("assignment").value)) $("set").reset();
});
$("toml").addEventListener("click", () => download("settings.toml", "loopbreak-changes.toml"));
