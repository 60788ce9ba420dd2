// The playground's two diagrams: the path of READs and WRITEs, and the predicted length.
import { byId, element } from "./dom.js";

let path = { start: 0, read: 0, words: [] };

// With no reply, a new stream begins.
export function drawPath(reply) {
  if (!reply) {
    path = { start: 0, read: 0, words: [] };
    return byId("path").replaceChildren();
  }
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
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

export function drawLength({ tokens_read: read = 0, predicted_length: predicted = 0 }, lengthAware = true) {
  const guess = !lengthAware ? "This model predicts no length." : predicted ? `It expects ${predicted}.` : "";
  byId("length").textContent = read ? `The model has read ${read} tokens. ${guess}` : "No sentence is open.";
  const box = (_, index) => element("i", { className: index < read ? "read" : "" });
  byId("tokens").replaceChildren(...Array.from({ length: Math.max(read, predicted) }, box));
}
