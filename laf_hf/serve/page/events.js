// Shows a room's words. EventSource would hide both the cause of a refusal and a line that has gone silent.
import { asSentence, byId, showProblem, sleep } from "./dom.js";
import { addText, clearTranscript } from "./transcript.js";

const DEAD_MS = 30_000; // the server gives a sign of life twice as often
let current = null;

export function stopWatching() {
  current?.abort();
  clearTranscript();
  showProblem("events", "");
}

// `source` is the language to show beside `target`, if any.
export async function watchRoom(path, target, source, onWord = () => {}) {
  stopWatching();
  const { signal } = (current = new AbortController());
  [byId("target").lang, byId("source").lang] = [target, source ?? ""];
  const query = new URLSearchParams([target, source].filter(Boolean).map((code) => ["lang", code]));
  let lastId = 0;
  while (!signal.aborted) {
    let cause = "The connection was lost.";
    try {
      for await (const [id, word] of events(`${path}/events?${query}`, lastId, signal)) {
        if (signal.aborted) return;
        lastId = id;
        addText(word.lang === target ? "target" : "source", word.sentence, (word.joined ? "" : " ") + word.text);
        onWord();
      }
    } catch (error) {
      if (error.reason === "room") return showProblem("events", error.message);
      if (error.reason) cause = error.message;
    }
    if (!signal.aborted) showProblem("events", `${cause} Trying again…`);
    await sleep(500 + 2000 * Math.random()); // so that a whole hall does not come back at once
  }
}

async function* events(url, lastId, stop) {
  const line = new AbortController();
  const hangUp = () => line.abort();
  let timer = setTimeout(hangUp, DEAD_MS);
  stop.addEventListener("abort", hangUp, { signal: line.signal });
  try {
    const response = await fetch(url, { headers: { "Last-Event-ID": lastId }, signal: line.signal });
    if (!response.ok) {
      const refusal = await response.json();
      throw Object.assign(new Error(asSentence(refusal.message)), { reason: refusal.error });
    }
    showProblem("events", "");
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = setTimeout(hangUp, DEAD_MS);
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop();
      for (const event of blocks.map((block) => block.match(/^id: (\d+)\ndata: (.*)/)).filter(Boolean)) {
        yield [Number(event[1]), JSON.parse(event[2])];
      }
    }
  } finally {
    clearTimeout(timer);
    hangUp();
  }
}
