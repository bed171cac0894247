// One stall as a story: what repeated, what the model was told and shown, its next step, and what the client got.

import { act, download } from "./api.js";
import { ask, badge, button, h } from "./dom.js";
import { OUTCOMES, count, sentence, tokens, when } from "./words.js";

const SHOWN = 4;
const LEAD_IN = 600;
const CHANNELS = { reasoning: "Reasoning", content: "Answer", tool_arguments: "Tool arguments" };
const ROLES = { user: "User", assistant: "Model", tool: "Tool result", system: "System" };
const ACTIONS = {
  advise: "added a note for the model",
  block: "kept the repeated step from the agent, and asked the model again",
  resume: "cut the reply, and asked the model again",
  switch: "gave the task to the fallback model",
  cut: "cut the reply",
  halt: "stopped trying, and ended the reply",
};
const ENDINGS = { length: "The reply up to the loop, marked as cut short.", stop: "A reply with a normal ending." };

// Long text scrolls, so it must take the focus to be read by keyboard.
export const text = (...parts) => h("pre", { tabindex: "0" }, parts);

const quoted = (who, body) => h("div", { class: "message" }, h("span", { class: "who" }, who), body);

export function message(each) {
  const mark = (content) => (each.repeated ? h("mark", {}, content) : content);
  const lines = [
    each.reasoning && h("em", {}, mark(each.reasoning)),
    each.text && mark(each.text),
    ...each.calls.map((call) => mark(`${call.name}(${call.arguments})`)),
  ].filter(Boolean);
  return quoted(ROLES[each.role], text(...lines.flatMap((line, index) => (index ? ["\n", line] : [line]))));
}

function stream({ channel, text: whole, offset, start, keep, end }) {
  const characters = [...whole]; // The offsets count code points, and JavaScript's do not.
  const part = (from, to) => characters.slice(from, to).join("");
  const from = Math.max(0, start - LEAD_IN);
  return quoted(CHANNELS[channel], text(
    offset + from > 0 && h("em", {}, `[${count(offset + from, "earlier character")}] `),
    part(from, start),
    h("mark", { class: "first" }, part(start, keep)),
    h("mark", {}, part(keep, end)),
  ));
}

// Shows the first copies of what repeated, and folds the whole excerpt away.
function repetition(kept) {
  if (!kept) return h("p", { class: "dim" }, "No text was kept.");
  const first = kept.messages.findIndex((each) => each.repeated);
  const shown = first < 0 ? kept.messages.slice(-SHOWN) : kept.messages.slice(first, first + SHOWN);
  return [
    kept.stream ? stream(kept.stream) : shown.map(message),
    h("details", {}, h("summary", {}, `The latest ${count(kept.messages.length, "message")}`), kept.messages.map(message)),
  ].flat();
}

function step({ action, would, timestamp, context: kept }) {
  // The note of an ending is for a request that may never come. An older excerpt tells that only by its action.
  const waits = (would ? undefined : kept?.noteWaits) ?? ["cut", "halt"].includes(would || action);
  const note = kept?.note;
  const did = would ? `In watch mode nothing was done. Otherwise loopbreak would have ${ACTIONS[would].replace("gave", "given")}.`
    : action === "observe" ? "It was only recorded." : `loopbreak ${ACTIONS[action]}.`;
  return h("li", {},
    h("p", {}, did, kept?.folded > 0 && ` The model was shown its history without ${count(kept.folded, "repeated turn")}.`, " ", h("span", { class: "dim" }, when(timestamp))),
    note && waits && h("details", {}, h("summary", {}, "If the task goes on, the model gets a note"), text(note)),
    note && !waits && h("div", { class: "note" }, h("span", { class: "who" }, would ? "It would have been told" : "The model was told"), text(note)));
}

function nextStep(events) {
  const last = events.at(-1);
  const { input, output } = last.tokensAfterCut;
  if (last.action === "observe") return input + output > 0 && `It went on for ${tokens(input + output, "about")} past the point where it would have been stopped.`;
  if (last.outcome === "recovered") return last.context?.stream ? "The rest of the reply did not loop." : "It was new, so the agent got out of the loop.";
  if (last.outcome === "halted") return events.length > 1 ? "Nothing new came of it." : "The model was not asked again.";
  return last.outcome === "looped_again" ? "The model repeated itself again." : "No new step has been seen yet.";
}

function delivered(events) {
  const last = events.at(-1);
  const ending = last.context?.ending;
  if (ending) {
    const form = ENDINGS[ending.form] ?? ["The error ", h("code", {}, ending.form), ". A new message from you lets the task go on."];
    return [h("p", {}, form), ending.text && text(ending.text)];
  }
  if (last.outcome === "halted") return h("p", {}, "A reply that ended at the loop.");
  if (events.every(({ action }) => ["observe", "advise"].includes(action))) return h("p", {}, "The model's own replies, unchanged.");
  return h("p", {}, last.context?.stream ? "One whole reply, which the retry finished." : "The retry's reply, without the repeated step.");
}

async function markAsNoLoop(event) {
  const path = `events/${encodeURIComponent(event.id)}`;
  const scope = await ask("This was not a loop", [
    h("p", {}, "loopbreak will let this repetition through from now on, and leave this stall out of its totals. Other loops are still stopped. You can undo it."),
    h("p", {}, button("export", "Download it as a test case", () => download(`${path}/case`, `false-alarm-${event.id}.jsonl`), { class: "quiet" })),
  ], { conversation: "Allow in this task", model: `Allow in all tasks on ${event.model.id}` });
  if (scope) act(`${path}/allow`, { scope }, "That repetition is now let through.");
}

function overrule(events, { allowed }) {
  const marks = new Set(allowed.filter(({ marked }) => events.some(({ id }) => marked.includes(id))).map(({ event }) => event));
  const undo = async () => {
    for (const id of marks) await act(`events/${encodeURIComponent(id)}/disallow`, {}, "It counts as a loop again.");
  };
  const first = events.find((event) => event.context);
  if (marks.size) return button(`undo ${[...marks]}`, "Undo: count it as a loop", undo);
  return first && button(`mark ${first.id}`, "This was not a loop…", () => markAsNoLoop(first));
}

export function story(stall, events, status) {
  const part = (name, ...body) => h("section", { "data-key": name }, h("h3", {}, name), h("div", {}, body));
  const next = nextStep(events);
  return h("li", { class: "card stall", "data-key": stall.id },
    h("div", { class: "head" },
      h("h2", {}, "Stall ", badge(...OUTCOMES[stall.outcome])),
      h("span", { class: "dim" }, when(stall.timestamp), ` · turn ${events[0].turnIndex + 1} · rule `, h("code", {}, stall.rule)),
      overrule(events, status)),
    part("What repeated", h("p", {}, sentence(stall.reason)), repetition(events.findLast((event) => event.context)?.context)),
    part("What loopbreak did", h("ol", {}, events.map(step))),
    next && part("The next step", h("p", {}, next)),
    part("What the client got", delivered(events)));
}
