// Follows /v1/deltas. It uses fetch, since EventSource cannot send a token.

import { parseExactly, request } from "../core/api.js";
import { pause, untilVisible } from "../core/screen.js";

const RETRY_MILLISECONDS = 1000;
// A node that is catching up commits far more than anyone can read, and would spend its time sending it.
const EVENTS_A_SECOND_MAX = 20;
const CHARACTERS_A_SECOND_MAX = 1 << 20;

/**
 * Until the signal aborts, calls `onEvent(kind, data)`, `onLink(isConnected)`, and `onGap()` where it leaves
 * events out. After a lost connection it resumes from its position.
 */
export async function follow(parameters, signal, { onEvent, onLink, onGap }) {
  let after = null;
  while (!signal.aborted) {
    await untilVisible();
    const connection = new AbortController();
    const closeIfHidden = () => document.hidden && connection.abort(); // a browser has only six connections
    document.addEventListener("visibilitychange", closeIfHidden, { signal: connection.signal });
    let skips = false;
    try {
      const reply = await request(
        "deltas",
        { ...parameters, after },
        AbortSignal.any([signal, connection.signal]),
      );
      const isTooMuch = meter();
      onLink(true);
      for await (const { id, event, data } of eventsOf(reply.body)) {
        after = id ?? after;
        if (!data || event === "error") continue; // an error ends the stream, and the next request tells why
        onEvent(event, parseExactly(data));
        if ((skips = isTooMuch(data))) break;
      }
    } catch (error) {
      skips = error.status === 410; // the node no longer has the position
    }
    connection.abort();
    if (skips) {
      after = null;
      onGap();
    } else onLink(false);
    await pause(RETRY_MILLISECONDS);
  }
}

function meter() {
  let second = { start: -Infinity };
  return (data) => {
    if (performance.now() - second.start > 1000)
      second = { start: performance.now(), events: 0, characters: 0 };
    second.characters += data.length;
    return ++second.events > EVENTS_A_SECOND_MAX || second.characters > CHARACTERS_A_SECOND_MAX;
  };
}

async function* eventsOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [line, fields] = ["", {}];
  for (let chunk; !(chunk = await reader.read()).done;) {
    const pieces = chunk.value.split("\n");
    for (const piece of pieces.slice(0, -1)) {
      line += piece;
      if (line) fields[line.slice(0, line.indexOf(":"))] = line.slice(line.indexOf(":") + 2);
      else {
        yield fields;
        fields = {};
      }
      line = "";
    }
    line += pieces.at(-1);
  }
}
