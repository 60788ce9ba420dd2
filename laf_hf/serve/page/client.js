// A stream over the server's WebSocket. One message is in flight at a time, so a long paste fills no backlog.
export class Client {
  #socket;
  #queue = [];
  #sent = null;
  #ready = false;
  #ending = null;

  // `on` has ready(greeting), reply(message, reply), problem(text) and closed(text, unanswered).
  constructor(waitK, key, on) {
    const url = new URL(`stream?wait_k=${waitK}`, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url, key ? ["bearer", key] : []);
    let cause = "The server cannot be reached, is full, or refuses this page or key.";
    this.#socket.onmessage = (event) => {
      const reply = JSON.parse(event.data);
      if (reply.closed) {
        cause = `The stream has ended: ${reply.message}.`;
        if (reply.words) on.reply({}, reply);
        return;
      }
      if (reply.ready) on.ready(reply);
      else if (reply.error) on.problem(reply.message);
      else on.reply(this.#sent, reply);
      cause = "The connection was lost.";
      this.#ready = true;
      this.#sent = null;
      this.#next();
    };
    this.#socket.onclose = () => on.closed(cause, [this.#sent, ...this.#queue].filter((message) => message?.text));
  }

  send(message) {
    if (this.#queue.length && Object.keys(this.#queue.at(-1)).join() === "tentative") this.#queue.pop();
    this.#queue.push(message);
    this.#next();
  }

  // Answers what is queued, ends the sentence, and then calls `done`.
  finish(done) {
    this.#ending = done;
    this.send({ final: true });
  }

  close() {
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #next() {
    if (!this.#ready || this.#sent) return;
    if (this.#queue.length) {
      this.#sent = this.#queue.shift();
      // A draft that the next message would replace is not worth its time.
      this.#socket.send(JSON.stringify(this.#queue.length ? { ...this.#sent, tentative: null } : this.#sent));
    } else if (this.#ending) {
      this.close();
      this.#ending();
    }
  }
}
