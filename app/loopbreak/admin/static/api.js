// The admin API. The token stays in this tab's session storage and travels only in a header.

import { changed, h, toast } from "./dom.js";

const KEY = "loopbreak-admin-token";

export class SignedOut extends Error {}

export const signedIn = () => sessionStorage.getItem(KEY) !== null;
export const signOut = () => sessionStorage.removeItem(KEY);

// A header holds bytes, so the token is kept as its UTF-8 bytes.
export const signIn = (token) =>
  sessionStorage.setItem(KEY, String.fromCharCode(...new TextEncoder().encode(token.trim())));

export async function request(path, options = {}) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("Cannot reach loopbreak.");
  });
  if (response.status === 401) throw new SignedOut("That is not the admin token.");
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new Error(answer?.error?.message ?? `loopbreak answered ${response.status}.`);
}

export const get = async (path, query) => (await request(query ? `${path}?${new URLSearchParams(query)}` : path)).json();

// As `get`, for an answer that is dear to make: it is used for this long, or until there is a change or an event.
export function cached(milliseconds) {
  let last = {};
  let quietFrom = 0;
  addEventListener("changed", () => (last = {}));
  addEventListener("stale", () => {
    // On a busy proxy events never stop, and must not undo the cache.
    if (performance.now() > quietFrom) last = {};
    quietFrom = performance.now() + milliseconds;
  });
  return async (path, query) => {
    const key = JSON.stringify([path, query]);
    if (last.key === key && performance.now() - last.time < milliseconds) return last.answer;
    const own = (last = { key, time: -Infinity });
    return Object.assign(own, { answer: await get(path, query), time: performance.now() }).answer;
  };
}

// Makes a change and says how it went: `done` is the words, or makes them from the answer.
// Resolves to whether it worked.
export async function act(path, body, done, method = "POST") {
  try {
    const answer = await (await request(path, { method, body: body && JSON.stringify(body) })).json();
    toast(typeof done === "function" ? done(answer) : done);
    return true;
  } catch (error) {
    toast(error.message, true);
    return false;
  } finally {
    changed();
  }
}

export async function download(path, name) {
  try {
    const url = URL.createObjectURL(await (await request(path)).blob());
    h("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), 10000);
  } catch (error) {
    toast(error.message, true);
  }
}
