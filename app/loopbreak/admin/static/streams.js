// The replies that are being written now: on the overview all of them, and on a task's page its own.

import { act } from "./api.js";
import { $, badge, button, changed, h, more, show, table } from "./dom.js";
import { follow } from "./feed.js";
import { MODES, count, taskLink, taskName } from "./words.js";

const STEP = 10;
let list = { place: null, rows: new Map() };
let pointed = null;

// Whatever grows or shrinks above the row that the pointer is on, the page gives way so that the row stays.
function keepPlace() {
  if (!pointed?.node.isConnected) return;
  pointed.shift -= pointed.node.getBoundingClientRect().top + scrollY - pointed.top;
  document.body.style.marginTop = `${pointed.shift}px`;
}

function point(event) {
  const node = event.target.closest("tr") ?? event.currentTarget;
  pointed = { node, top: node.getBoundingClientRect().top + scrollY, shift: pointed?.shift ?? 0 };
}

function leave() {
  pointed = null;
  document.body.style.marginTop = "";
  if (list.place) draw();
}

function cells(row) {
  const { stream, held, ended } = row;
  const name = taskName(stream.conversation, stream.name);
  const stop = async () => {
    if (!(await act(`streams/${encodeURIComponent(stream.id)}/stop`, {}, `Stopped the reply of “${name}”`))) return;
    row.stopped = true;
    draw();
  };
  const hold = () => ((row.held = row.held ? "" : row.stream.latest || " "), draw());
  const over = row.stopped ? "Stopped" : ended && "Ended";
  const seconds = Math.max(0, ((ended || Date.now()) - Date.parse(stream.started)) / 1000);
  const facts = [stream.model, count(seconds, "second"), count(stream.length, "character"), stream.mode !== "enforce" && MODES[stream.mode][0]];
  return [
    stream.id,
    [taskLink(stream.conversation, stream.name), h("div", { class: "dim" }, facts.filter(Boolean).join(" · "))],
    h("div", held ? { class: "latest held", tabindex: "0" } : { class: "latest" }, h("span", {}, held || stream.latest)),
    [
      button("hold", held ? (over ? "Close" : "Follow live") : "Hold to read", hold),
      " ",
      button(`stop ${name}`, over || "Stop", stop, { class: "danger", disabled: over ? "" : undefined, "aria-label": `${over || "Stop"}: ${name}` }),
    ],
  ];
}

function draw() {
  const { place, rows, open, limit, lost, task } = list;
  if (!pointed) for (const [id, row] of rows) if (row.ended && !row.held) rows.delete(id);
  place.hidden = Boolean(task) && !rows.size;
  const hint = "Stop ends that reply at once, and its agent is told that you stopped it.";
  show(
    place,
    h("div", { class: "head" },
      h("h2", {}, "Live streams ", lost ? badge("connection lost", "bad") : open > 0 && badge(`${open} open`, "info")),
      rows.size > 0 && h("span", { class: "dim" }, hint)),
    table(["Task", "Latest text", ""], [...rows.values()].map(cells), lost ? "The live feed does not get through." : "No reply is being written."),
    open > limit && more("Show more", () => ((list.limit += STEP), changed())),
  );
}

// Rows are only ever added at the end, and one that has ended stays while it is held or the pointer is near.
function take(view) {
  const { rows } = list;
  list.lost = !view;
  if (!view) return draw();
  list.open = view.open;
  const open = new Set(view.streams.map((stream) => stream.id));
  for (const [id, row] of rows) row.ended = open.has(id) ? 0 : row.ended || Date.now();
  for (const stream of view.streams) {
    // Whoever opens a task that is under way has come to read it.
    if (!rows.has(stream.id) && (!pointed || rows.size < 3 * list.limit)) rows.set(stream.id, { toHold: list.task && !list.heard });
    const row = Object.assign(rows.get(stream.id) ?? {}, { stream });
    if (row.toHold && stream.latest) Object.assign(row, { held: stream.latest, toHold: false });
  }
  list.heard = true;
  draw();
}

export function streams(task = "") {
  const place = $(task ? "task-streams" : "streams");
  if (list.place !== place || list.task !== task) {
    list = { place, task, rows: new Map(), open: 0, limit: STEP };
    draw();
  }
  follow({ streams: list.limit, conversation: task }, take);
}

for (const place of [$("streams"), $("task-streams")]) {
  place.addEventListener("pointerover", point);
  place.addEventListener("pointerleave", leave);
}
addEventListener("hashchange", () => ((list = { place: null }), leave()));
// This runs straight after each change, before the browser works out what is under the pointer.
new MutationObserver(keepPlace).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
