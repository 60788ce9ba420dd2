// The line to a room. It keeps itself alive, reconnects, and sends again whatever the room does not have.
import { asSentence, recall, remember, request, showProblem, socketTo } from "./dom.js";

const QUIET_MS = 10_000; // after which an empty message asks whether the line is still there
const DEAD_MS = 15_000;
const PATIENT_MS = 60_000; // for the reply to audio, of which the recogniser may have a lot waiting
const LONGEST_RETRY_MS = 5000;
const MOST_KEPT = 5000; // answered messages, in case the room's store loses them
const FINAL = ["key", "origin", "room_full", "replaced", "occupied"]; // trying again would not help

// It outlives a reload. A duplicated tab gets its own, since it is stored only while the page is away.
export const device = recall("sessionStorage", "laf-device") ?? Math.random().toString(36).slice(2);
addEventListener("pageshow", () => remember("sessionStorage", "laf-device", null));
addEventListener("pagehide", () => remember("sessionStorage", "laf-device", device));
remember("sessionStorage", "laf-device", null);

export class Link {
  audio = null; // a Microphone, whose frames go out in order with the messages
  isDown = false; // it has failed, and is trying again
  #on;
  #socket = null;
  #queue = []; // one of these is in flight at a time, so a long paste fills no backlog
  #sent = []; // what awaits a reply: { message } for those, and {} for anything else
  #answered = [];
  #finishing = [];
  #greeting = null;
  #lastId = 0;
  #since = 0; // of the last sign of life, or of the question that waits for one
  #retryMs = 0;
  #attempt = null;
  #takesOver = false;
  #heldFrom = Infinity; // the frame from which sound waits

  // `on` has room(), which may be async and gives `room`, `speaker_token` and any `query`; ready(greeting),
  // reply(reply, fields) and stopped(error); changed(), for when `waiting` has changed; and optionally lost(error).
  constructor(on) {
    this.#on = on;
    setInterval(() => this.#watch(), 500);
  }

  get isWanted() {
    return this.#attempt !== null;
  }

  get isOpen() {
    return this.#greeting !== null;
  }

  get waiting() {
    return [...this.#sent.flatMap((item) => item.message ?? []), ...this.#queue];
  }

  // For another room, or after a reload.
  restart(messages) {
    this.close();
    this.isDown = false;
    showProblem("link", "");
    [this.#queue, this.#answered, this.#lastId] = [messages.map((message) => ({ ...message, frame: 0 })), [], 0];
    this.#on.changed();
  }

  // What waits is for a room that has had none of our messages.
  renumber() {
    this.#answered = [];
    for (const message of this.waiting) message.id = null;
  }

  // Only with `takesOver` does it put another device out.
  async open(takesOver = false) {
    this.close();
    this.#takesOver ||= takesOver;
    const attempt = (this.#attempt = {}); // closing or opening the link meanwhile ends this attempt
    try {
      const { room, speaker_token, query } = await this.#on.room();
      await request(`rooms/${room}/languages`); // a browser hides why a handshake has failed
      if (this.#attempt !== attempt) return;
      const fields = new URLSearchParams({ ...query, device, take_over: this.#takesOver });
      this.#socket = socketTo(`rooms/${room}/speak?${fields}`, speaker_token);
    } catch (error) {
      if (this.#attempt === attempt) this.#lose(error);
      return;
    }
    this.#socket.onmessage = (event) => this.#take(JSON.parse(event.data));
    this.#socket.onclose = () => this.#lose(new Error(`The connection was ${this.#greeting ? "lost" : "refused"}.`));
    this.#since = Date.now();
  }

  close() {
    clearTimeout(this.#attempt?.timer);
    if (this.#socket) this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    [this.#queue, this.#sent, this.#socket, this.#greeting, this.#attempt] = [this.waiting, [], null, null, null];
  }

  send(fields) {
    if (this.#queue.length && !isNumbered(this.#queue.at(-1))) this.#queue.pop(); // a draft that is out of date
    this.#queue.push({ fields, at: Date.now(), frame: this.audio?.count ?? 0 });
    if (!this.isWanted) this.open();
    this.pump();
  }

  // Ends the sentence. Resolves once the room has all that was said, or the link has stopped.
  finish() {
    if (!this.isWanted && !this.waiting.length) return Promise.resolve();
    this.send({ final: true });
    return new Promise((resolve) => this.#finishing.push([this.waiting.at(-1), resolve]));
  }

  // Finishes, and then runs `action`. The sound that comes meanwhile waits, since it belongs to what follows.
  async finishBefore(action) {
    this.#heldFrom = this.audio.count;
    try {
      await this.finish();
      return await action();
    } finally {
      this.#heldFrom = Infinity;
      this.pump();
    }
  }

  pump() {
    while (this.#greeting) {
      const next = this.#queue[0]?.frame ?? Infinity;
      for (const frame of this.audio?.take(Math.min(next, this.#heldFrom)) ?? []) this.#post(frame, { isAudio: true });
      if (!this.#queue.length || next > this.#heldFrom || this.#sent.some((item) => item.message)) break;
      const message = this.#queue.shift();
      const fields = { ...message.fields };
      if (this.#queue.length) delete fields.tentative; // a draft that the next message would replace
      if (isNumbered(message)) fields.id = message.id ??= ++this.#lastId;
      if (Date.now() - message.at > 1000) fields.waited = Math.min(86_400, (Date.now() - message.at) / 1000);
      this.#post(fields, { message });
    }
    this.#on.changed();
  }

  #post(data, item = {}) {
    if (!this.#sent.length) this.#since = Date.now();
    this.#sent.push(item);
    this.#socket.send(data instanceof Int16Array ? data : JSON.stringify(data));
  }

  #greet(greeting) {
    [this.#greeting, this.#takesOver] = [greeting, false];
    this.isDown = false;
    const isLost = (message) => message.id > greeting.last_id && message.talk >= greeting.talk;
    this.#queue.unshift(...this.#answered.filter(isLost));
    this.#answered = this.#answered.filter((message) => !isLost(message));
    this.#lastId = this.#queue.reduce((most, message) => Math.max(most, message.id ?? 0), greeting.last_id);
    showProblem("link", "");
    if (this.audio && greeting.takes_audio) this.#post({ audio_from: this.audio.resume(greeting) });
    this.#on.ready(greeting);
  }

  #take(reply) {
    this.#since = Date.now();
    if (reply.closed) return this.#lose(Object.assign(new Error(asSentence(reply.message)), { reason: reply.error }));
    if (reply.ready) this.#greet(reply);
    else this.#settle(this.#sent.shift(), reply);
    this.pump();
  }

  #settle({ message, isAudio }, reply) {
    this.#retryMs = 0;
    if (reply.error === "id") return void this.#queue.unshift(Object.assign(message, { id: null })); // another device's
    if (reply.error || message)
      showProblem(isAudio ? "microphone" : "message", reply.error && asSentence(reply.message));
    this.#finishing.find(([last]) => last === message)?.[1]();
    if (reply.error) return;
    if (message?.id && this.#answered.push(Object.assign(message, { talk: reply.talk })) > MOST_KEPT)
      this.#answered.shift();
    this.audio?.settle(reply.audio_from ?? 0);
    this.#on.reply(reply, message?.fields);
  }

  #watch() {
    const silence = Date.now() - this.#since;
    if (!this.#socket) return;
    if (this.#sent.length || !this.#greeting) {
      const isRecognising = this.#sent[0]?.isAudio && !this.#socket.bufferedAmount;
      if (silence > (isRecognising ? PATIENT_MS : DEAD_MS)) this.#lose(new Error("The server does not answer."));
    } else if (silence > Math.min(QUIET_MS, 300 * this.#greeting.limits.idle_seconds)) this.#post({});
  }

  #lose(error) {
    this.close();
    this.#on.changed();
    this.#on.lost?.(error);
    this.isDown = !FINAL.includes(error.reason);
    if (!this.isDown) {
      for (const [, resolve] of this.#finishing.splice(0)) resolve();
      return this.#on.stopped(error);
    }
    showProblem("link", `${error.message} Trying again…`);
    this.#attempt = { timer: setTimeout(() => this.open(), this.#retryMs) };
    this.#retryMs = Math.min(2 * this.#retryMs + 250, LONGEST_RETRY_MS);
  }
}

const isNumbered = ({ fields }) => Boolean(fields.text || fields.final);

// The text that waits, cut short so that it cannot push the captions out of view.
export function waitingText(link, most = 20) {
  const texts = link.waiting.flatMap(({ fields }) => fields.text ?? []);
  return texts.slice(0, most).join("") + (texts.length > most ? ` … and ${texts.length - most} more words` : "");
}
