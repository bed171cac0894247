// Detections over time, as stacked bars.

import { h, svg } from "./dom.js";
import { number } from "./words.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [680, 190, 34, 8, 22];
const BARS = 30;
const COLOURS = 7;
const SPANS = [60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400];

function series(events, nameOf) {
  const groups = new Map();
  for (const event of events) {
    if (!groups.has(nameOf(event))) groups.set(nameOf(event), []);
    groups.get(nameOf(event)).push(event);
  }
  const ranked = [...groups].sort((a, b) => b[1].length - a[1].length);
  const named = ranked.slice(0, COLOURS).sort((a, b) => a[0].localeCompare(b[0]));
  const rest = ranked.slice(COLOURS).flatMap(([, group]) => group);
  return rest.length ? [...named, ["others", rest]] : named;
}

function label(time, span) {
  const style = span > 86400 ? { day: "numeric", month: "short" } : { timeStyle: span > 300 ? "short" : "medium" };
  return new Date(time).toLocaleString("en-GB", style);
}

function axes(top, start, span, y) {
  const lines = [0, top / 2, top].map((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, index) => {
    const place = { x: LEFT + ((WIDTH - LEFT) * index) / 2, y: HEIGHT - 4, "text-anchor": anchor };
    return svg("text", place, label(start + index * span * 500, span));
  });
  return [...lines.flat(), ...times];
}

// `range` is in seconds, or "auto" for the shortest span that holds every event.
export function chart(events, group, range, truncated) {
  const times = new Map(events.map((event) => [event, Date.parse(event.timestamp)]));
  const now = Math.max(Date.now(), ...times.values());
  const age = (now - Math.min(now, ...times.values())) / 1000;
  const span = Number(range) || (SPANS.find((each) => each * (1 - 1 / BARS) > age) ?? SPANS.at(-1));
  const step = (span * 1000) / BARS;
  const start = (Math.floor(now / step) + 1 - BARS) * step;
  const shown = events.filter((event) => times.get(event) >= start);
  if (!shown.length) return h("p", { class: "empty" }, "No detections in this period.");

  const groups = series(shown, (event) => (group === "model" ? event.model.id || "unknown" : event.rule));
  const totals = Array(BARS).fill(0);
  const pieces = groups.flatMap(([name, members], colour) => {
    const counts = Array(BARS).fill(0);
    for (const event of members) counts[Math.floor((times.get(event) - start) / step)] += 1;
    return counts.map((count, bar) => ({ name, colour, bar, count, top: (totals[bar] += count) }));
  });
  const top = 2 * Math.ceil(Math.max(...totals) / 2);
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * value) / top;
  const slot = (WIDTH - LEFT) / BARS;
  const bars = pieces.filter((piece) => piece.count).map((piece) => {
    const box = { x: LEFT + piece.bar * slot + 2, y: y(piece.top), width: slot - 4, height: y(0) - y(piece.count) };
    return svg("rect", { ...box, rx: 2, class: `c${piece.colour}` }, svg("title", {}, `${piece.name}: ${piece.count}`));
  });
  const legend = groups.map(([name, members], colour) =>
    h("li", {}, h("i", { class: `c${colour}` }), name, h("b", {}, number(members.length))));
  const summary = `${shown.length} detections by ${group}. The list below has the totals.`;
  return [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": summary }, axes(top, start, span, y), bars),
    h("ul", { class: "legend" }, legend),
    truncated && shown.length === events.length && h("p", { class: "dim" }, `Only the latest ${number(events.length)} are drawn. Show more, below, adds older ones.`),
  ];
}
