// The first page: a period's totals, live streams, the chart and the latest events.

import { act, cached, get } from "./api.js";
import { chart } from "./chart.js";
import { $, button, changed, h, more, show, table } from "./dom.js";
import { mayHaveEventsAfter } from "./feed.js";
import { actionBadge, dollars, number, outcomeBadge, tenantName, titled, tokens, when } from "./words.js";

const BATCH = 1000;
const RELOAD_MS = 30000;
const STEPS = { events: 50, streams: 100 };
const shown = { ...STEPS };
const loadReport = cached(3000);
let events = [];
let loaded = -Infinity;

addEventListener("changed", () => (loaded = -Infinity));

const showMore = (list) => more("Show more", () => ((shown[list] += STEPS[list]), changed()));

async function loadEvents() {
  // Stored events can be amended or dropped, so all are read again now and then.
  const stale = performance.now() - loaded > RELOAD_MS;
  const last = events.at(-1)?.position ?? 0;
  if (!stale && !mayHaveEventsAfter(last)) return;
  const all = stale || !last;
  if (all) loaded = performance.now();
  const fresh = (await get("events", { limit: BATCH, ...(all ? {} : { after: last }) })).events;
  events = all ? fresh : [...events, ...fresh];
  for (let page = fresh; all && page.length === BATCH && events.length <= shown.events; ) {
    page = (await get("events", { limit: BATCH, before: events[0].position })).events;
    events = [...page, ...events];
  }
}

function showTiles(report) {
  const tile = (name, value, ...detail) =>
    h("div", { class: "card tile", "data-key": name }, h("h2", {}, name), h("strong", {}, value), h("span", { class: "dim" }, detail));
  const { loops, tokens_by_use: use, tokens_after_cut: after } = report;
  const { recovered, halted } = loops.outcomes;
  const known = Math.max(loops.stalls, recovered);
  const observed = loops.by_action.observe ?? 0;
  const extra = tokens(report) - use.other;
  const share = tokens(report) ? `${Math.round((100 * extra) / tokens(report))}%: ` : "";
  const cost = report.cost === null ? "no price is known" : `${dollars(report.cost)}${report.tokens_unpriced ? ", where there is a price" : ""}`;
  const would = Object.entries(loops.by_would).map(([action, count]) => `${action} ${number(count)}`).join(", ");
  show(
    $("tiles"),
    tile("Tokens spent", number(tokens(report)), `in ${number(report.upstream_calls)} calls; ${cost}`),
    tile("On loops and retries", number(extra), share,
      `loops ${number(use.loops)}, retries ${number(use.retries)}, judge and advisor ${number(use.judge + use.advisor)}`),
    tile("Detections", number(loops.total), `${number(loops.total - observed)} acted on, ${number(observed)} only observed`),
    tile("Recovery rate", known ? `${Math.round((100 * recovered) / known)}%` : "–",
      `${number(recovered)} of ${number(known)} stalls recovered, ${number(halted)} halted`),
    would && tile("Spent past a cut", number(after.input + after.output), `in watch mode; enforce mode would ${would}`),
    tile("Saved at most", number(report.tokens_saved), "tokens: an upper bound, less retries"),
  );
}

function showSpend(report) {
  const split = $("split").value;
  const rows = Object.entries(report[`by_${split}`]).map(([name, own]) => [
    name,
    split === "tenant" ? tenantName(name) : name,
    number(tokens(own)),
    dollars(own.cost),
    number(own.tokens_by_use.loops),
    number(own.tokens_by_use.retries),
    number(own.tokens_by_use.judge + own.tokens_by_use.advisor),
  ]);
  const headings = [split === "tenant" ? "Tenant" : "Model", "Tokens", "Cost", "Loops", "Retries", "Judge, advisor"];
  show($("spend"), table(headings, rows, "Nothing was spent in this period."));
}

function showStreams({ open, streams }) {
  const stop = (id) => act(`streams/${encodeURIComponent(id)}/stop`, {}, "Stopping the stream.");
  const rows = streams.map((stream) => [
    stream.id,
    titled(stream.conversation, stream.title, stream.model, stream.mode !== "enforce" && `mode ${stream.mode}`),
    h("div", { class: "latest" }, h("span", {}, stream.latest)),
    `${Math.max(0, Math.round((Date.now() - Date.parse(stream.started)) / 1000))} s`,
    number(stream.length),
    button("stop", "Stop", () => stop(stream.id), { "aria-label": `Stop stream ${stream.id}` }),
  ]);
  $("open").textContent = `${number(open)} open`;
  const list = table(["Task", "Latest text", "Age", "Characters", ""], rows, "No stream is open.");
  show($("streams"), list, open > rows.length && showMore("streams"));
}

function showChart() {
  const loops = events.filter((event) => event.kind === "loop" && !event.falseAlarm);
  show($("chart"), chart(loops, $("group").value, $("range").value, events.length >= BATCH && events[0].position > 1));
}

function showEvents() {
  const rows = events.slice(-shown.events).reverse().map((event) => [
    event.position,
    when(event.timestamp),
    titled(event.conversation, event.title, event.model.id),
    h("code", {}, event.rule),
    event.evidence.summary,
    actionBadge(event),
    outcomeBadge(event),
  ]);
  const headings = ["Time", "Task", "Rule", "Evidence", "Action", "Outcome"];
  show($("events"), table(headings, rows, "No loop has been detected."), events.length > rows.length && showMore("events"));
}

export async function overview() {
  // Streams come first: they can be stopped while the store is down, and the rest cannot be read then.
  showStreams(await get("streams", { limit: shown.streams }));
  const [report] = await Promise.all([loadReport("report", { since: $("since").value, halted: false }), loadEvents()]);
  showTiles(report);
  showSpend(report);
  showChart();
  showEvents();
}

for (const name of ["group", "range"]) $(name).addEventListener("change", showChart);
for (const name of ["since", "split"]) $(name).addEventListener("change", changed);
