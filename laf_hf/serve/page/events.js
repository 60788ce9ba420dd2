// Follows a room from talk to talk. EventSource would hide both the cause of a refusal and a line that has gone silent.
import { asSentence, request, showProblem, sleep, socketTo } from "./dom.js";

const DEAD_MS = 30_000; // the server gives a sign of life twice as often
const PAUSE_MS = 20_000; // without a word, after which a talk no longer counts as live
const IDS_A_TALK = 1e9;

// `on` has talk(talk, isNew), which returns the languages to show as { target, source }, where the second is optional;
// word(side, word, isFresh), correction(side, correction) and reset(talk); again(), for when the talk is sent anew;
// and amendment({ talk, sentence, texts }), for an earlier talk. Without `texts` that is a withdrawal.
export class Watcher {
  talk = null;
  isConnected = false;
  lastId = 0;
  #path;
  #on;
  #options;
  #run = null;
  #spokenAt = null;
  #lastEvent = null; // as it came, if it was a word or a correction
  #pastId = 0; // the events up to it are older than this page

  // With `bySocket` it takes none of the six HTTP connections that a browser allows itself for a host.
  constructor(path, on, { bySocket = false, bearer } = {}) {
    [this.#path, this.#on, this.#options] = [path, on, { bySocket, bearer }];
  }

  // The badge's state and its text.
  get state() {
    if (!this.isConnected) return this.talk ? ["offline", "No connection"] : ["waiting", "Connecting"];
    if (this.#spokenAt === null) return ["waiting", "Not started"];
    return Date.now() - this.#spokenAt < PAUSE_MS ? ["live", "Live"] : ["waiting", "Paused"];
  }

  stop() {
    this.#run?.abort();
    showProblem("events", "");
  }

  // From the start of the open talk. It never gives up, since even a room that is gone may come back with its store.
  async start() {
    this.#run?.abort();
    const { signal } = (this.#run = new AbortController());
    for (let shown = null; !signal.aborted;) {
      let cause = "The connection was lost.";
      try {
        const talk = await request(`${this.#path}/languages`);
        if (signal.aborted) return;
        if (!shown || talk.talk > this.talk.talk + 1) shown = this.#begin(talk);
        for (let next = shown; next; next = await this.#follow(shown, signal)) shown = next;
      } catch (error) {
        if (error.reason) cause = error.message;
        if (error.reason === "invalid") shown = null; // the talk that had our language has been deleted
      }
      if (signal.aborted) return;
      this.isConnected = false;
      showProblem("events", `${cause} Trying again…`);
      await sleep(500 + 2000 * Math.random()); // so that a whole hall does not come back at once
    }
  }

  #begin(talk) {
    const isAgain = talk.talk === this.talk?.talk;
    const shown = this.#describe(talk);
    if (isAgain) this.#on.again?.();
    [this.lastId, this.#pastId, this.#lastEvent] = [talk.first_id, talk.last_id, null];
    this.#spokenAt = talk.quiet_seconds === null ? null : Date.now() - 1000 * talk.quiet_seconds;
    return shown;
  }

  #describe(talk) {
    const isNew = talk.talk !== this.talk?.talk;
    if (isNew) this.#spokenAt = null;
    return this.#on.talk((this.talk = talk), isNew);
  }

  // Returns the languages to go on with, if a talk needs others or must come again. It asks for the last event
  // once more, which shows whether a store that has lost words has since given its id to another.
  async #follow(shown, stop) {
    const query = new URLSearchParams([shown.target, shown.source].filter(Boolean).map((code) => ["lang", code]));
    const line = new AbortController();
    const hangUp = () => line.abort();
    stop.addEventListener("abort", hangUp, { signal: line.signal });
    let timer = setTimeout(hangUp, DEAD_MS);
    let [rest, expected] = ["", this.#lastEvent];
    try {
      const read = this.#options.bySocket ? socketChunks : httpChunks;
      const url = `${this.#path}/events?${query}&after=${this.lastId - (expected ? 1 : 0)}`;
      for await (const chunk of read(url, line.signal, this.#options)) {
        if (stop.aborted) return null;
        clearTimeout(timer);
        timer = setTimeout(hangUp, DEAD_MS);
        this.isConnected = true;
        showProblem("events", "");
        const blocks = (rest + chunk).split("\n\n");
        rest = blocks.pop();
        for (const [event, id, kind, data] of blocks.map((text) => text.match(EVENT)).filter(Boolean)) {
          const isCheck = expected && !["talk", "reset"].includes(kind);
          if (isCheck && event !== expected) return this.#rewind(shown);
          expected = null;
          if (isCheck) continue;
          [this.lastId, this.#lastEvent] = [Number(id), !kind || kind === "correction" ? event : null];
          const next = this.#take(kind, JSON.parse(data), shown);
          if (next && (next.target !== shown.target || next.source !== shown.source)) return next;
        }
      }
    } finally {
      clearTimeout(timer);
      hangUp();
    }
    return null;
  }

  #rewind(shown) {
    this.#on.reset(this.talk);
    [this.lastId, this.#pastId, this.#lastEvent] = [this.talk.talk * IDS_A_TALK, this.lastId, null];
    return shown;
  }

  #take(kind, data, shown) {
    if (kind === "reset") this.#on.reset(data);
    if (kind === "talk" || kind === "reset") return this.#describe(data);
    const side = shown.source && data.lang !== shown.target ? "source" : "target";
    const isFresh = this.lastId > this.#pastId;
    if (kind === "correction") this.#on.correction(side, data);
    else if (kind === "withdrawal" || kind === "amendment") this.#on.amendment(data);
    else if (!kind) this.#on.word(side, data, isFresh);
    if (!kind && isFresh) this.#spokenAt = Date.now();
    return null;
  }
}

const EVENT = /^id: (\d+)\n(?:event: (\w+)\n)?data: (.*)/;

async function* httpChunks(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) {
    const refusal = await response.json();
    throw Object.assign(new Error(asSentence(refusal.message)), { reason: refusal.error });
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done;) yield chunk.value;
}

async function* socketChunks(url, signal, { bearer }) {
  const socket = socketTo(url, bearer);
  const chunks = [];
  let isClosed = false;
  let wake = () => {};
  socket.onmessage = ({ data }) => wake(chunks.push(data));
  socket.onclose = signal.onabort = () => wake((isClosed = true), socket.close());
  while (chunks.length || !isClosed) {
    if (chunks.length) yield chunks.shift();
    else await new Promise((resolve) => (wake = resolve));
  }
}
