// Draws the replies. Text enters the page through text nodes only.
export const byId = (id) => document.getElementById(id);
export const UNSPACED = "\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff\\u3001-\\u30ff\\u3400-\\u9fff\\uff01-\\uff9f";
const ENDS_UNSPACED = new RegExp(`[${UNSPACED}]$`);
const MOST_NODES = 4000;

let lastSentence = null; // of the last target word, within this stream
let path = { start: 0, read: 0, words: [] };

export function beginStream() {
  lastSentence = null;
  path = { start: 0, read: 0, words: [] };
}

export function clear() {
  for (const id of ["source", "target", "tentative", "draft", "path"]) byId(id).replaceChildren();
  drawLength({});
}

export function showStatus(text, isProblem = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("problem", isProblem);
}

export function showReply(message, reply, lengthAware) {
  const source = byId("source");
  if (message.text) append(source, message.text);
  if (reply.sentence_start === reply.pushed && source.lastChild?.data !== "\n" && source.lastChild) append(source, "\n");
  for (const word of reply.words) {
    const gap = word.sentence !== lastSentence ? "\n" : word.joined ? "" : " ";
    append(byId("target"), (byId("target").lastChild ? gap : "") + word.text);
    lastSentence = word.sentence;
  }
  const runsOn = ENDS_UNSPACED.test(byId("target").lastChild?.data ?? "");
  byId("tentative").textContent = message.tentative ?? "";
  followPath(reply);
  const opens = !path.words.length || reply.sentence_start === reply.pushed;
  const gap = opens && byId("target").lastChild ? "\n" : runsOn ? "" : " ";
  byId("draft").textContent = reply.draft ? gap + reply.draft : "";
  drawLength(reply, lengthAware);
  scroll();
}

export function scroll() {
  for (const text of document.querySelectorAll(".text")) text.scrollTop = text.scrollHeight;
}

function append(element, text) {
  element.append(text);
  if (element.childNodes.length > MOST_NODES) element.firstChild.remove();
}

function followPath(reply) {
  // A finished sentence stays in view until the next has a word.
  const start = reply.sentence_start < reply.pushed ? reply.sentence_start : path.start;
  if (start !== path.start) path = { start, read: 0, words: [] };
  path.read = reply.pushed - start;
  path.words.push(...reply.words.filter((word) => word.source_span[0] >= start));
  const [width, height] = [Math.max(path.read, 12), Math.max(path.words.length, 10)];
  const shapes = [];
  const line = (kind, x1, y1, x2, y2) => shapes.push(shape("line", { class: kind, x1, y1, x2, y2 }));
  for (let x = 0; x <= width; x++) line("grid", x, 0, x, height);
  for (let y = 0; y <= height; y++) line("grid", 0, y, width, y);
  let read = 0;
  path.words.forEach((word, row) => {
    const delay = word.delay + word.source_span[0] - start;
    if (delay > read) line("read", read, row, delay, row);
    line("write", delay, row, delay, row + 1);
    shapes.push(shape("text", { x: width + 0.5, y: row + 0.75 }, word.text));
    read = delay;
  });
  if (path.read > read) line("read", read, path.words.length, path.read, path.words.length);
  byId("path").setAttribute("viewBox", `-0.2 -0.2 ${width + 6} ${height + 0.4}`);
  byId("path").replaceChildren(...shapes);
}

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function drawLength({ tokens_read: read = 0, predicted_length: predicted = 0 }, lengthAware = true) {
  const guess = !lengthAware ? "This model predicts no length." : predicted ? `It expects ${predicted}.` : "";
  byId("length").textContent = read ? `The model has read ${read} tokens. ${guess}` : "No sentence is open.";
  const box = (_, index) => Object.assign(document.createElement("i"), { className: index < read ? "read" : "" });
  byId("tokens").replaceChildren(...Array.from({ length: Math.max(read, predicted) }, box));
}
