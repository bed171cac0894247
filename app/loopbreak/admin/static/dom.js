// Building and updating the page. Strings only ever become text nodes, so no model's text is read as markup.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.addEventListener("click", value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const identity = (node, index) => `${node.nodeName} ${node.dataset?.key ?? index}`;

// Makes `parent` hold these children, but keeps the nodes that are already there: a refresh must not take
// the focus, a selection or a half-made click. A kept button keeps its handler, so its key names its act.
export function show(parent, ...children) {
  const wanted = [...fill(document.createElement("div"), {}, children).childNodes];
  const present = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  const next = wanted.map((node, index) => update(present.get(identity(node, index)), node));
  const kept = new Set(next);
  const places = new Map([...parent.childNodes].map((node, index) => [node, index]));
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  next.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    // A row that takes another's place may get a click that was meant for that one.
    if (node.nodeName === "TR" && index < places.size && places.get(node) !== index) steady(node);
  });
}

const STEADY_MS = 700;
const settling = new WeakMap();

function steady(row) {
  for (const control of row.querySelectorAll("button")) {
    clearTimeout(settling.get(control));
    control.setAttribute("aria-disabled", "true");
    settling.set(control, setTimeout(() => control.removeAttribute("aria-disabled"), STEADY_MS));
  }
}

// A key press has no `detail`, and goes to the button that has the focus wherever that has moved.
addEventListener("click", (event) => {
  const control = event.target.closest?.("button");
  if (!control || !(event.detail > 1 || (event.detail && control.hasAttribute("aria-disabled")))) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.detail === 1) toast("The list had just moved, so nothing was done. Check the row, and press again.", true);
}, true);

function update(old, node) {
  if (old?.isEqualNode(node)) return old;
  if (!old || node.nodeType !== Node.ELEMENT_NODE) return node;
  const stale = old.getAttributeNames().filter((name) => !node.hasAttribute(name));
  for (const name of stale) if (name !== "open" && name !== "aria-disabled") old.removeAttribute(name);
  for (const name of node.getAttributeNames()) old.setAttribute(name, node.getAttribute(name));
  show(old, ...node.childNodes);
  return old;
}

// Each row is its key, then its cells. On a narrow screen it is a block, in which each cell names itself.
export function table(headings, rows, empty) {
  if (!rows.length) return h("p", { class: "empty" }, empty);
  const heading = (text) => h("th", { scope: "col" }, text || h("span", { class: "unseen" }, "Actions"));
  const cell = (content, index) => h("td", { "data-label": headings[index] }, content);
  const row = ([key, ...cells]) => h("tr", { "data-key": key }, cells.map(cell));
  return h("table", {}, h("thead", {}, h("tr", {}, headings.map(heading))), h("tbody", {}, rows.map(row)));
}

export const button = (key, text, onclick, attributes = {}) =>
  h("button", { type: "button", "data-key": key, onclick, ...attributes }, text);

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

export const more = (text, onclick) => h("p", { class: "more", "data-key": "more" }, button("more", text, onclick));

// A control, with what it will do beside it.
export const choice = (control, meaning) => h("div", { class: "choice" }, control, h("span", {}, meaning));

// Puts a question, and resolves to the key of the answer that was chosen, or to "" for none.
export function ask(title, body, answers, refusal = "Cancel") {
  const dialog = $("question");
  const buttons = Object.entries(answers).map(([value, text], index) => h("button", { value, class: index ? undefined : "primary" }, text));
  // The focus starts on a field or on the refusal, so that a second press of Enter confirms nothing.
  const refuse = button("refuse", refusal, () => dialog.close());
  dialog.replaceChildren(h("form", { method: "dialog" }, h("h2", { id: "question-title" }, title), body, h("div", { class: "row" }, buttons, refuse)));
  dialog.returnValue = "";
  dialog.showModal();
  (dialog.querySelector("input, select") ?? refuse).focus();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

let toastTimer;

export function toast(text, failed = false) {
  $("toast").textContent = text;
  $("toast").className = failed ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").textContent = ""), failed ? 12000 : 4000);
}

// Asks for the page to be drawn again from fresh answers.
export const changed = () => dispatchEvent(new Event("changed"));
