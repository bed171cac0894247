// Stalls over time, as stacked bars.

import { h, svg } from "./dom.js";
import { OUTCOMES, count, number } from "./words.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [680, 190, 34, 8, 22];
const BARS = 30;
const COLOURS = 7;
const SPANS = [60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400];

function series(stalls, nameOf) {
  const groups = new Map();
  for (const stall of stalls) {
    if (!groups.has(nameOf(stall))) groups.set(nameOf(stall), []);
    groups.get(nameOf(stall)).push(stall);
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

// The chart has the shortest span that holds every stall.
export function chart(stalls, group, truncated) {
  const times = new Map(stalls.map((stall) => [stall, Date.parse(stall.timestamp)]));
  const now = Math.max(Date.now(), ...times.values());
  const age = (now - Math.min(now, ...times.values())) / 1000;
  const span = SPANS.find((each) => each * (1 - 1 / BARS) > age) ?? SPANS.at(-1);
  const step = (span * 1000) / BARS;
  const start = (Math.floor(now / step) + 1 - BARS) * step;
  const shown = stalls.filter((stall) => times.get(stall) >= start);
  if (!shown.length) return h("p", { class: "empty" }, "No task stalled in this period.");

  const groups = series(shown, (stall) => (group === "outcome" ? OUTCOMES[stall.outcome][0] : stall[group] || "no model named"));
  const tones = group === "outcome" ? Object.fromEntries(Object.values(OUTCOMES)) : {};
  const colourOf = (name, index) => `c${tones[name] ? `-${tones[name]}` : index}`;
  const totals = Array(BARS).fill(0);
  const pieces = groups.flatMap(([name, members], colour) => {
    const counts = Array(BARS).fill(0);
    for (const stall of members) counts[Math.floor((times.get(stall) - start) / step)] += 1;
    return counts.map((size, bar) => ({ name, colour, bar, size, top: (totals[bar] += size) }));
  });
  const top = 2 * Math.ceil(Math.max(...totals) / 2);
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * value) / top;
  const slot = (WIDTH - LEFT) / BARS;
  const bars = pieces.filter((piece) => piece.size).map((piece) => {
    const box = { x: LEFT + piece.bar * slot + 2, y: y(piece.top), width: slot - 4, height: y(0) - y(piece.size) };
    return svg("rect", { ...box, rx: 2, class: colourOf(piece.name, piece.colour) }, svg("title", {}, `${piece.name}: ${piece.size}`));
  });
  const legend = groups.map(([name, members], colour) =>
    h("li", {}, h("i", { class: colourOf(name, colour) }), name, h("b", {}, number(members.length))));
  const summary = `${count(shown.length, "stall")} by ${group}. The list below has the totals.`;
  return [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": summary }, axes(top, start, span, y), bars),
    h("ul", { class: "legend" }, legend),
    truncated && shown.length === stalls.length && h("p", { class: "dim" }, `Only the latest ${number(stalls.length)} are drawn.`),
  ];
}
