// How figures, times, names and states are put into words, the same on every page.

import { badge, h } from "./dom.js";

export const OUTCOMES = {
  recovered: ["recovered", "good"],
  halted: ["halted", "bad"],
  open: ["no new step yet", "warn"],
  watched: ["only watched", "info"],
  false_alarm: ["not a loop", ""],
};
export const STATES = {
  needs_you: ["needs you"],
  running: ["running", "info"],
  halted: ["halted for a loop", "bad"],
  budget_spent: ["budget spent", "bad"],
  looping: ["looping", "warn"],
  stopped: ["stopped by you", "warn"],
  paused: ["checks off", "warn"],
  reset: ["reset", ""],
  ok: ["ok", "good"],
};
export const MODES = { enforce: ["stopping loops", "good"], watch: ["only watching", "info"], off: ["checks off", "warn"] };
export const CHANGES = {
  pause: "Checks turned off", resume: "Checks turned on", reset: "Spend and loop counts reset", set: "Setting changed",
  unset: "Change undone", save: "Change kept", disable: "Rule turned off", enable: "Rule turned on", stop: "Stop was pressed",
  allow: "Marked as not a loop", disallow: "Counted as a loop again", "clear-fixes": "Learned fix forgotten",
};
const BUDGETS = { budget: "Its budget", daily_budget: "Its caller's budget for today", run_budget: "The budget of this run" };

export const number = (value) => Math.round(value).toLocaleString("en");

export const count = (value, unit) => `${number(value)} ${unit}${Math.round(value) === 1 ? "" : "s"}`;

// `hedge` is "about" for an estimate, and "up to" for an upper bound.
export const tokens = (value, hedge = "") => `${value && hedge ? `${hedge} ` : ""}${count(value, "token")}`;

export function dollars(cost, hedge = "") {
  if (cost > 0 && cost < 0.005) return "under $0.01";
  return `${cost && hedge ? `${hedge} ` : ""}${cost.toLocaleString("en", { style: "currency", currency: "USD" })}`;
}

// An amount is in dollars where there is a price, and else in tokens.
export const amount = ({ cost, size, hedge }) => (cost === null ? tokens(size, hedge) : dollars(cost, hedge));

export const both = (part) => [amount(part), part.cost !== null && h("div", { class: "dim" }, tokens(part.size, part.hedge))];

// Returns the amount that went on these uses, or on all, from the API's figures of spend.
export function spent(figures, uses = Object.keys(figures.tokens_by_use)) {
  const sum = (parts) => uses.reduce((total, use) => total + parts[use], 0);
  return { cost: figures.cost_by_use && sum(figures.cost_by_use), size: sum(figures.tokens_by_use), hedge: figures.tokens_estimated ? "about" : "" };
}

export const measured = (measure, value, hedge = "") =>
  ({ cost: dollars, tokens })[measure]?.(value, hedge) ?? count(value, measure === "requests" ? "call" : "second");

export const sentence = (text) => `${/^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text}.`;

export function budgetWords({ setting, used, limit, estimated }, verdict) {
  const [section, measure] = setting.split(".");
  return `${BUDGETS[section]} of ${measured(measure, limit)} ${verdict}: it has used ${measured(measure, used, estimated ? "about" : "")}.`;
}

export function whyNeeded({ state, event }) {
  if (state === "budget_spent") return event ? budgetWords(event.details, "is spent") : "A budget is spent.";
  const lead = state === "halted" ? "Halted for a loop" : "Looping, and only watched";
  return event ? `${lead}: ${event.evidence.summary}.` : `${lead}.`;
}

export function when(timestamp) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString("en-GB", { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
  return h("time", { datetime: timestamp }, text);
}

// A tenant with no name is a hash of its key.
export const callerName = (tenant) => (/^[0-9a-f]{24}$/.test(tenant) ? `Unnamed caller ${tenant.slice(0, 6)}` : tenant);

export const taskName = (id, name) => name || `Unnamed task ${id.slice(0, 6)}`;

export const taskLink = (id, name) => h("a", { href: `#/conversation/${encodeURIComponent(id)}` }, taskName(id, name));

export function scopeName(scope, names) {
  const [, kind, name] = scope.match(/^(tenant|model):(.*)$/s) ?? [];
  if (kind) return kind === "model" ? `all tasks on ${name}` : `all tasks of ${callerName(name)}`;
  return scope ? taskLink(scope, names[scope]) : "all tasks";
}

export const checksOn = ({ details }) => (details.changed === false ? "Checks were on already." : "Checks are on again.");

export const stateBadges = ({ states }) => states.flatMap((state) => [badge(...STATES[state]), " "]);

// Our own descriptions put names between backticks.
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
