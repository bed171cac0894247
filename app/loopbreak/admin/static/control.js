// Rules and settings, for all conversations or for one; what is let through; learned fixes; past changes.

import { act, cached, download, toast } from "./api.js";
import { $, badge, button, changed, h, more, show, table } from "./dom.js";
import { conversationLink, scopeName as scope, when } from "./words.js";

const PAGE = 50;
const [loadChanges, loadFixes] = [cached(10000), cached(10000)];
const shown = { changes: PAGE, fixes: PAGE };
let conversation = "";
let listed = [];

const showMore = (list) => more("Show more", () => ((shown[list] += PAGE), changed()));

function showRules(status) {
  const rows = status.rules.map(({ id, action, summary }) => {
    const toggle = (event) => {
      const verb = event.target.dataset.verb;
      return act(verb, { rule: id, conversation }, `${id} is ${verb}d.`);
    };
    const verb = action === "off" ? "Enable" : "Disable";
    return [
      id,
      [h("code", {}, id), h("div", { class: "dim" }, summary.replaceAll("`", ""))],
      badge(action, action === "off" ? "" : "info"),
      button("toggle", verb, toggle, { "aria-label": `${verb} ${id}`, "data-verb": verb.toLowerCase() }),
    ];
  });
  show($("rules"), table(["Rule", "Action", ""], rows, "There are no rules."));
}

function showSettings(status) {
  const choose = (mode) => () =>
    act("set", { settings: { mode }, conversation }, `The mode is set to ${mode} for 24 hours. Save makes it last.`);
  show($("modes"), ["watch", "enforce"].map((mode) =>
    button(mode, mode[0].toUpperCase() + mode.slice(1), choose(mode), { "aria-pressed": status.mode === mode })));
  listed = status.changed.filter((each) => !conversation || each.conversation === conversation);
  const rows = listed.map((each) => {
    const row = { keys: [each.key], conversation: each.conversation, saved: each.saved };
    const unset = () => act("unset", row, `The ${each.saved ? "saved" : "temporary"} value of ${each.key} is unset.`);
    return [
      JSON.stringify([each.conversation, each.key, each.saved]),
      h("code", {}, `${each.key} = ${JSON.stringify(each.value)}`),
      scope(each.conversation),
      each.saved ? badge("saved", "good") : when(each.expires),
      button("unset", "Unset", unset, { "aria-label": `Unset ${each.key}` }),
    ];
  });
  const ignored = Object.values(status.ignored).map((problem) => h("p", {}, badge("ignored", "bad"), " ", problem));
  const elsewhere = status.changed.length > listed.length &&
    h("p", { class: "dim" }, "Other changes are listed under ", h("a", { href: "#/control" }, "all conversations"), ".");
  show($("changed"), table(["Setting", "For", "Until", ""], rows, "No setting has been changed."), ignored, elsewhere);
}

// Saves every row that is listed, whatever it is for.
async function save() {
  const scopes = new Set(listed.filter((each) => !each.saved).map((each) => each.conversation));
  if (!scopes.size) toast("Nothing is unsaved.");
  let left = scopes.size;
  for (const each of scopes) if (!(await act("save", { conversation: each }, --left ? "" : "Saved."))) return;
}

function showAllowed({ allowed }) {
  const rows = allowed.map(({ event, scope: where, summary }) => [
    `${event} ${where}`,
    summary,
    scope(where),
    button("undo", "Undo", () => act(`events/${encodeURIComponent(event)}/disallow`, {}, "It counts as a loop again.")),
  ]);
  show($("allowed"), table(["Repetition", "For", ""], rows, "Nothing has been marked as not a loop."));
}

function showFixes({ fixes }) {
  const rows = fixes.slice(-shown.fixes).reverse().map(({ id, tenant, error, fix }) => [
    `${tenant} ${id}`,
    h("code", { title: tenant }, tenant.slice(0, 8)),
    h("details", {}, h("summary", {}, error.slice(0, 80)), h("pre", { tabindex: "0" }, `${error}\n\n${fix}`)),
    button("forget", "Forget", () => act(`fixes?${new URLSearchParams({ tenant, id })}`, undefined, "Forgotten.", "DELETE")),
  ]);
  show($("fixes"), table(["Tenant", "Error and fix", ""], rows, "No fix has been learned."), fixes.length > rows.length && showMore("fixes"));
}

function showChanges({ changes }) {
  const rows = changes.slice(-shown.changes).reverse().map((change) => [
    change.position,
    when(change.timestamp),
    [change.action, " ", Object.keys(change.details).length > 0 && h("code", {}, JSON.stringify(change.details))],
    scope(change.conversation),
    change.address,
  ]);
  show($("changes"), table(["Time", "Change", "For", "From"], rows, "Nothing has been changed."), changes.length > rows.length && showMore("changes"));
}

export async function control(id, status) {
  conversation = id;
  show($("control-title"), "Control: ", id ? ["conversation ", conversationLink(id)] : "all conversations");
  showRules(status);
  showSettings(status);
  showAllowed(status);
  showChanges(await loadChanges("changes", { limit: Math.min(shown.changes + 1, 10000) }));
  showFixes(await loadFixes("fixes"));
}

$("set").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await act("set", { assignments: [$("assignment").value], conversation }, "Set.")) $("set").reset();
});
$("save").addEventListener("click", save);
$("toml").addEventListener("click", () => download("settings.toml", "loopbreak-changes.toml"));
