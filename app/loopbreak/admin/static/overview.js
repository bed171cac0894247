// The first page: which tasks need a person, what was spent and saved, live streams and the latest stalls.

import { cached } from "./api.js";
import { chart } from "./chart.js";
import { $, ask, badge, changed, h, more, show, table } from "./dom.js";
import { streams } from "./streams.js";
import { OUTCOMES, amount, both, callerName, count, number, sentence, spent, taskLink, tokens, when, whyNeeded } from "./words.js";

const DRAWN = 1000;
const STEP = 30;
const OURS = ["retries", "judge", "advisor"];
const METHOD = [
  ["Spent", "is what the model's server reported, at today's prices. It reads “about” if some of it is an estimate, as for a reply that was cut or came with no count."],
  ["Saved", "is an upper bound. It supposes that each reply that was cut would have run on to its token limit (4,096 tokens if it had none), and takes off what its retries used. An agent that was kept from repeating a step counts nothing, since nobody knows how long it would have gone on."],
  ["Added by loopbreak", "is the part of the spend that went on its own calls: retries, advice for stuck agents, and the judge."],
  ["Recovered", "is the share of the stalls that loopbreak acted on after which a step was new, or the reply was mended."],
];
const [loadNeeds, loadReport] = [cached(3000), cached(3000)];
let listed = STEP;

function showNeeds({ total, conversations }) {
  const item = (each) => h("li", { "data-key": each.id, class: each.needs_you.state },
    taskLink(each.id, each.name), h("b", {}, amount(spent(each))), h("span", {}, whyNeeded(each.needs_you)), when(each.last));
  const all = total > conversations.length && h("a", { href: "#/conversations?state=needs_you" }, `Show all ${number(total)}`);
  show(
    $("needs"),
    h("div", { class: "head" }, h("h2", {}, "Needs you ", total > 0 && badge(count(total, "task"), "bad")), all),
    total ? h("ul", {}, conversations.map(item)) : h("p", { class: "dim" }, "No task is halted, out of budget or looping."),
  );
}

function showTiles(report) {
  const tile = (name, value, ...details) => h("div", { class: "card tile", "data-key": name },
    h("h2", {}, name), h("strong", {}, value), h("span", { class: "dim" }, details.filter(Boolean).join(", ")));
  const money = (name, part, ...details) => tile(name, amount(part), part.cost !== null && tokens(part.size, part.hedge), ...details);
  const { recovered, halted, open, watched } = report.loops.stall_outcomes;
  const acted = recovered + halted + open;
  const [all, after] = [spent(report), report.tokens_after_cut];
  const priced = (cost, size) => (size || all.cost === null ? cost : 0);
  const saved = { cost: priced(report.cost_saved, report.tokens_saved), size: report.tokens_saved, hedge: "up to" };
  const past = { cost: report.cost_after_cut, size: after.input + after.output, hedge: "about" };
  show(
    $("tiles"),
    money("Spent", all, report.tokens_unpriced > 0 && (all.cost === null ? "no price is known" : `${tokens(report.tokens_unpriced)} with no price`)),
    past.size > 0 && money("Spent on watched loops", past, "after they would have been stopped"),
    (!past.size || saved.size > 0) && money("Saved", saved, "by cutting replies short"),
    money("Added by loopbreak", spent(report, OURS), "on retries and advice"),
    tile("Recovered", acted ? `${Math.round((100 * recovered) / acted)}%` : "–", acted ? `${number(recovered)} of ${count(acted, "stall")}` : "no stall was acted on",
      halted > 0 && `${number(halted)} halted`, open > 0 && `${number(open)} with ${OUTCOMES.open[0]}`, watched > 0 && `${number(watched)} ${OUTCOMES.watched[0]}`),
  );
}

function showSpend(report) {
  const byCaller = $("split").value === "tenant";
  const rows = Object.entries(byCaller ? report.by_tenant : report.by_model).map(([name, own]) =>
    [name, byCaller ? callerName(name) : name, both(spent(own)), amount(spent(own, ["loops"])), amount(spent(own, OURS))]);
  show($("spend"), table([byCaller ? "Caller" : "Model", "Spent", "Lost to loops", "Added by loopbreak"], rows, "Nothing was spent in this period."));
}

function showStalls({ latest_stalls: stalls }) {
  const rows = stalls.slice(0, listed).map((stall) =>
    [stall.id, taskLink(stall.conversation, stall.name), sentence(stall.reason), badge(...OUTCOMES[stall.outcome]), when(stall.timestamp)]);
  const older = () => ((listed += STEP), changed());
  show($("stalls"), table(["Task", "What repeated", "Outcome", "Time"], rows, "No task stalled in this period."), stalls.length > listed && more("Show more", older));
  show($("chart"), chart(stalls.filter((stall) => stall.outcome !== "false_alarm"), $("group").value, stalls.length >= DRAWN));
}

export async function overview() {
  streams();
  // The first two work while the store is down, and the report does not.
  const limit = matchMedia("(max-width: 760px)").matches ? 3 : 5;
  showNeeds(await loadNeeds("conversations", { state: "needs_you", limit }));
  const report = await loadReport("report", { since: $("since").value, halted: false, stalls: Math.min(10000, Math.max(DRAWN, listed + 1)) });
  showTiles(report);
  showSpend(report);
  showStalls(report);
}

for (const name of ["since", "split", "group"]) $(name).addEventListener("change", changed);
$("method").addEventListener("click", () =>
  ask("How this is counted", METHOD.map(([name, text]) => h("p", {}, h("b", {}, name), ` ${text}`)), {}, "Close"));
