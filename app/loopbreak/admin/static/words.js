// How figures, times, names and states are shown, the same on every page.

import { badge, h } from "./dom.js";

const OUTCOMES = { recovered: "good", looped_again: "warn", halted: "bad" };
const STATES = { running: "info", paused: "warn", halted: "bad", budget_spent: "bad", stopped: "warn", looping: "warn", ok: "good" };

export const number = (value) => value.toLocaleString("en");

export const tokens = ({ tokens_spent: spent }) => spent.input + spent.output;

export function dollars(cost) {
  const digits = cost > 0 && cost < 1 ? 4 : 2;
  return cost === null ? "–" : `$${cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function when(timestamp) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString("en-GB", { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
  return h("time", { datetime: timestamp }, text);
}

// A tenant with no name is a hash of its key.
export const tenantName = (tenant) => (/^[0-9a-f]{24}$/.test(tenant) ? tenant.slice(0, 8) : tenant);

export const conversationLink = (id, title) =>
  h("a", { href: `#/conversation/${encodeURIComponent(id)}`, class: title ? undefined : "id", title: id }, title || id.slice(0, 16));

// The title, with the id that commands take below it.
export const titled = (id, title, ...facts) => [
  conversationLink(id, title),
  h("div", { class: "dim" }, [title && id, ...facts].filter(Boolean).join(" · ")),
];

export function scopeName(scope) {
  const [, kind, name] = scope.match(/^(tenant|model):(.*)$/s) ?? [];
  return kind ? `${kind} ${name}` : scope ? conversationLink(scope) : "all";
}

export const resumed = ({ details }) => (details.changed === false ? "It was not paused." : "Resumed.");

export const actionBadge = (event) => badge(event.would ? `would ${event.would}` : event.action, "info");

export function outcomeBadge(event) {
  if (event.falseAlarm) return badge("not a loop", "good");
  return event.action !== "observe" && badge(event.outcome.replace("_", " "), OUTCOMES[event.outcome]);
}

export const stateBadges = ({ states }) => states.flatMap((state) => [badge(state.replace("_", " "), STATES[state]), " "]);
