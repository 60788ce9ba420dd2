// A stream over a WebSocket that keeps itself alive, reconnects, and sends again what was not answered.
import { asSentence, showProblem } from "./dom.js";

const QUIET_MS = 10_000; // after which an empty message asks whether the line is still there
const DEAD_MS = 15_000;
const LONGEST_RETRY_MS = 5000;
const FINAL = ["key", "origin", "room", "room_full", "replaced", "invalid"]; // trying again would not help

export class Link {
  #on;
  #socket = null;
  #queue = []; // one of these is in flight at a time, so a long paste fills no backlog
  #sent = []; // what awaits a reply: { message } for those, and {} for anything else
  #greeting = null;
  #since = 0; // of the last sign of life, or of the question that waits for one
  #retryMs = 0;
  #retry = null;

  // `on` has address() and bearer(); ready(greeting), reply(message, reply) and stopped(error); changed(), for when
  // `waiting` has changed; and explain(), which throws the cause of a failed handshake, since a browser hides that.
  constructor(on) {
    this.#on = on;
    setInterval(() => this.#watch(), 500);
  }

  get waiting() {
    return [...this.#sent.flatMap((item) => item.message ?? []), ...this.#queue];
  }

  set waiting(messages) {
    [this.#queue, this.#sent] = [messages, this.#sent.map(() => ({}))];
    this.#on.changed();
  }

  open() {
    this.close();
    const [url, bearer] = [new URL(this.#on.address(), location.href), this.#on.bearer()];
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url, bearer ? ["bearer", bearer] : []);
    this.#socket.onmessage = (event) => this.#take(JSON.parse(event.data));
    this.#socket.onclose = () => this.#lose(this.#greeting && new Error("The connection was lost."));
    this.#since = Date.now();
  }

  close() {
    clearTimeout(this.#retry);
    if (this.#socket) this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    [this.#queue, this.#sent, this.#socket, this.#greeting, this.#retry] = [this.waiting, [], null, null, null];
  }

  send(message) {
    if (this.#queue.length && Object.keys(this.#queue.at(-1)).join() === "tentative") this.#queue.pop();
    this.#queue.push(message);
    this.#next();
  }

  // At once or not at all. Audio goes this way, and its sender keeps it.
  post(data, item = {}) {
    if (!this.#greeting) return;
    if (!this.#sent.length) this.#since = Date.now();
    this.#sent.push(item);
    this.#socket.send(data instanceof Int16Array ? data : JSON.stringify(data));
  }

  #next() {
    if (this.#greeting && this.#queue.length && !this.#sent.some((item) => item.message)) {
      const message = this.#queue.shift();
      // A draft that the next message would replace is not worth its time.
      const { isReplay, ...fields } = this.#queue.length ? { ...message, tentative: null } : message;
      this.post(fields, { message });
    }
    this.#on.changed();
  }

  #take(reply) {
    this.#since = Date.now();
    // The words of a last reply are left out: they would end a sentence that goes on after reconnecting.
    if (reply.closed) return this.#lose(Object.assign(new Error(asSentence(reply.message)), { reason: reply.error }));
    if (reply.ready) {
      this.#greeting = reply;
      showProblem("link", "");
      this.#on.ready(reply);
    } else {
      const { message } = this.#sent.shift();
      this.#retryMs = 0;
      if (reply.error || message) showProblem("message", reply.error && asSentence(reply.message));
      if (!reply.error) this.#on.reply(message, reply);
    }
    this.#next();
  }

  #watch() {
    const silence = Date.now() - this.#since;
    if (!this.#socket) return;
    if (this.#sent.length || !this.#greeting) {
      if (silence > DEAD_MS) this.#lose(new Error("The server does not answer."));
    } else if (silence > Math.min(QUIET_MS, 300 * this.#greeting.limits.idle_seconds)) this.post({});
  }

  async #lose(error) {
    this.close();
    const attempt = (this.#retry = {}); // closing or opening the link meanwhile ends this attempt
    error ??= await this.#on.explain().then(() => new Error("The connection was refused."), (cause) => cause);
    if (this.#retry !== attempt) return;
    this.#on.changed();
    if (FINAL.includes(error.reason)) return this.#on.stopped(error);
    showProblem("link", `${error.message} Trying again…`);
    this.#retry = setTimeout(() => this.open(), this.#retryMs);
    this.#retryMs = Math.min(2 * this.#retryMs + 250, LONGEST_RETRY_MS);
  }
}
