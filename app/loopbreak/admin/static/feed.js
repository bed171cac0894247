// Listens to the feed, so that events are fetched only when there are new ones.
// EventSource cannot send the token in a header, so the stream is read with fetch.

import { request } from "./api.js";

let feed = null;

async function listen(own) {
  try {
    const response = await request(`feed?after=${own.newest}`, { signal: own.ending.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    own.open = true;
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("id:")) own.newest = Number(line.slice(3));
    }
  } catch {
    // The page's other requests name the cause.
  } finally {
    feed = null;
  }
}

// Tells whether there may be events after this position. Without an open feed there always may, and one is opened.
export function mayHaveEventsAfter(position) {
  if (!feed) listen((feed = { newest: position, open: false, ending: new AbortController() }));
  return !feed.open || feed.newest > position;
}

// A browser allows only a few connections to one host, so a tab that is out of sight gives its own up.
const hangUp = () => feed?.ending.abort();
document.addEventListener("visibilitychange", hangUp);
addEventListener("hashchange", hangUp);
