// Sentences beside their sources. It follows the newest line, or keeps the place of a reader who has gone back.
import { byId, element } from "./dom.js";
import { FULL_STOP } from "./typing.js";

const NEAR_THE_END = 24; // pixels
const ANNOUNCE_MS = 400;
const MOST_ANNOUNCED = 3; // sentences at once, so that a talk's past is not read aloud
const MOST_TALKS = 3; // on a page that stays open all week

const box = byId("captions");
const finished = []; // sentences for screen readers, which would stumble over single words
let section = null;
let rows = new Map();
let stale = new WeakSet(); // paragraphs in a language that is being replaced
let unannounced = "";
let place = null; // the row at the top and how far into it, unless the newest is followed
let last = {};
let timer = null;

export const hooks = { newRow() {} };
const sizes = () => ({ top: box.scrollTop, height: box.scrollHeight, view: box.clientHeight });
const topOf = (row) => row.getBoundingClientRect().top - box.getBoundingClientRect().top;

function follow() {
  if (!place?.row.isConnected) place = null;
  box.scrollTop = place ? box.scrollTop + topOf(place.row) + place.share * place.row.offsetHeight : box.scrollHeight;
  last = sizes();
  byId("latest").hidden = !place;
}

box.addEventListener("scroll", () => {
  const now = sizes();
  if (now.top === last.top || now.view !== last.view || now.height < last.height) return; // not the reader's doing
  const isAtEnd = now.height - now.top - now.view < NEAR_THE_END || (!place && now.top > last.top);
  const row = !isAtEnd && [...box.querySelectorAll("section .row")].find((row) => topOf(row) + row.offsetHeight > 0);
  place = row ? { row, share: -topOf(row) / (row.offsetHeight || 1) } : null;
  last = now;
  byId("latest").hidden = !place;
});
byId("latest").onclick = () => {
  place = null;
  follow();
};
const observer = new ResizeObserver(follow);
for (const part of [box, box.firstElementChild]) observer.observe(part);

// The talk before stays above it, since its last words may have come only just now. But a page that has missed a
// whole talk has also missed corrections.
export function beginTalk(talk, name) {
  if (talk > section?.talk + 1) clearTalks();
  if (section && !rows.size) section.remove();
  section = byId("talks").appendChild(element("section", { talk }));
  section.append(element("h2", { textContent: name, dir: "auto" }));
  rows = new Map();
  if (byId("talks").children.length > MOST_TALKS) byId("talks").firstChild.remove();
}

export function clearTalks() {
  byId("talks").replaceChildren();
  [section, place] = [null, null];
}

// That talk comes again. It is an earlier one if the store has lost the start of the open one.
function forget({ talk }) {
  if (talk < section?.talk) while (byId("talks").lastChild?.talk >= talk) byId("talks").lastChild.remove();
  for (const row of rows.values()) row.remove();
  rows.clear();
}

// The talk's words are about to come again. Until they do the old ones stay, so that nobody loses their place.
function expectAgain() {
  stale = new WeakSet(section?.querySelectorAll("p") ?? []);
}

function rowOf(sentence) {
  if (!rows.has(sentence)) {
    const row = element("div", { className: "row", sentence });
    for (const className of ["source", "target"]) row.append(element("p", { className, dir: "auto" }));
    let before = section.lastChild; // a corrected sentence reaches a late viewer after later ones
    while (before.sentence > sentence) before = before.previousSibling;
    before.after(row);
    rows.set(sentence, row);
    hooks.newRow(row, section.talk);
  }
  return rows.get(sentence);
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

// `side` is "source" or "target".
function addWord(side, { sentence, text, joined, lang }) {
  const paragraph = rowOf(sentence).querySelector(`.${side}`);
  if (stale.delete(paragraph)) paragraph.replaceChildren();
  const isFirst = !paragraph.firstChild;
  if (isFirst) paragraph.lang = lang;
  paragraph.append((joined || isFirst ? "" : " ") + text);
  if (side === "source") return;
  if (isFirst) announce();
  byId("announced").lang = lang;
  unannounced += (joined ? "" : " ") + text;
  if (FULL_STOP.test(text)) announce();
}

function correctSentence(side, { sentence, text, lang }, row = rowOf(sentence)) {
  Object.assign(row.querySelector(`.${side}`), { textContent: text, lang });
  row.classList.toggle("corrected", Boolean(text));
  row.classList.toggle("withdrawn", !text);
  if (side === "source" || !text) return;
  finished.push(text);
  announce();
}

// A sentence of an earlier talk gets its new `texts`, or goes. With no sentence, the whole talk goes.
function amend({ talk, sentence, texts = {} }) {
  const earlier = [...byId("talks").children].find((item) => item.talk === talk);
  if (sentence === null) return earlier?.remove();
  const row = [...(earlier?.children ?? [])].find((item) => item.sentence === sentence);
  for (const { className, lang } of row?.children ?? []) {
    if (lang) correctSentence(className, { text: texts[lang] ?? "", lang }, row);
  }
}

// For a Watcher.
export const handlers = {
  word: addWord,
  correction: correctSentence,
  amendment: amend,
  reset: forget,
  again: expectAgain,
};
