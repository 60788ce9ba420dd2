// Sentences beside their sources. It follows the newest line, unless the reader has gone back.
import { byId, element } from "./dom.js";
import { FULL_STOP } from "./typing.js";

const NEAR_THE_END = 24; // pixels
const ANNOUNCE_MS = 400;
const MOST_ANNOUNCED = 3; // sentences at once, so that a talk's past is not read aloud

const box = byId("captions");
const rows = { source: new Map(), target: new Map() };
const finished = []; // sentences for screen readers, which would stumble over single words
let unannounced = "";
let isFollowing = true;
let last = {};
let timer = null;

const sizes = () => ({ top: box.scrollTop, height: box.scrollHeight, view: box.clientHeight });

function follow() {
  if (isFollowing) box.scrollTop = box.scrollHeight;
  last = sizes();
  byId("latest").hidden = isFollowing;
}

box.addEventListener("scroll", () => {
  const now = sizes();
  if (now.height - now.top - now.view < NEAR_THE_END) isFollowing = true;
  // A turned phone scrolls too, but then the sizes change.
  else if (now.top < last.top && now.height >= last.height && now.view === last.view) isFollowing = false;
  last = now;
  byId("latest").hidden = isFollowing;
});
byId("latest").onclick = () => {
  isFollowing = true;
  follow();
};
const observer = new ResizeObserver(follow);
for (const part of [box, box.firstElementChild]) observer.observe(part);

function cell(side, sentence) {
  if (!rows[side].has(sentence)) {
    const paragraph = element("p", { dir: "auto" });
    paragraph.style.gridRow = sentence + 1;
    rows[side].set(sentence, byId(side).appendChild(paragraph));
    box.style.setProperty("--next-row", Math.max(sentence + 2, box.style.getPropertyValue("--next-row")));
    if (side === "target") announce();
  }
  return rows[side].get(sentence);
}

function announce() {
  if (unannounced) finished.push(unannounced);
  unannounced = "";
  clearTimeout(timer);
  timer = setTimeout(() => {
    const news = finished.splice(0).slice(-MOST_ANNOUNCED);
    if (news.length) byId("announced").replaceChildren(...news.map((text) => element("p", { textContent: text })));
  }, ANNOUNCE_MS);
}

// `side` is "source" or "target". `text` has the space before it.
export function addText(side, sentence, text) {
  cell(side, sentence).append(text);
  if (side === "source") return;
  unannounced += text;
  if (FULL_STOP.test(text)) announce();
}

export function setSource(sentence, text) {
  cell("source", sentence).textContent = text;
}

export function clearTranscript() {
  for (const side of ["source", "target"]) {
    rows[side].clear();
    byId(side).replaceChildren();
  }
  box.style.removeProperty("--next-row");
  [isFollowing, unannounced, finished.length] = [true, "", 0];
}
