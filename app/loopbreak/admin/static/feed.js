// Listens to the feed, which brings the open streams and tells of each new event.
// EventSource cannot send the token in a header, so the stream is read with fetch.

import { request } from "./api.js";

let feed = null;

async function listen(own) {
  try {
    const response = await request(`feed?${own.query}`, { signal: own.ending.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", name = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("event:")) name = line.slice(6).trim();
        else if (line.startsWith("data:") && name === "streams") own.onStreams(JSON.parse(line.slice(5)));
        else if (line.startsWith("data:")) dispatchEvent(new Event("stale"));
      }
    }
  } catch {
    // The page's other requests name the cause.
  }
  if (feed !== own) return;
  feed = null;
  own.onStreams(null);
}

// Keeps one feed open with these fields. `onStreams` gets each list of streams, or null once the feed is lost.
export function follow(fields, onStreams) {
  const query = String(new URLSearchParams(fields));
  if (feed?.query === query) return;
  hangUp();
  listen((feed = { query, onStreams, ending: new AbortController() }));
}

// A browser allows only a few connections to one host, so a tab that is out of sight gives its own up.
function hangUp() {
  feed?.ending.abort();
  feed = null;
}

document.addEventListener("visibilitychange", hangUp);
addEventListener("hashchange", hangUp);
