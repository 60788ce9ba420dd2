// The playground's sentences. The server stores nothing for it, so they are kept here, through a reload too.
import { element, recall, remember, showProblem } from "./dom.js";
import { addText, clearTranscript, setSource } from "./transcript.js";

// `source` has the text and the place of each message. Places count the source words of all streams so far.
const newSentence = (start) => ({ start, source: [], target: "", words: 0 });
const kept = recall("sessionStorage", "laf-playground") ?? {};
const sentences = kept.sentences ?? [newSentence(0)];
let cleared = kept.cleared ?? 0; // so many are off the screen, but still in the download
let offset = 0; // the place at which this stream began
let repeats = 0; // the words that this stream will give first, and that are shown already

export const settings = kept.settings ?? {};
export const waitedAtReload = kept.waiting ?? [];
export const openSentence = () => sentences.at(-1);
const sourceOf = (sentence) => sentence.source.map((item) => item.text).join("");

// A new stream gets the open sentence again, and gives the same words for it.
export function replay() {
  [offset, repeats] = [openSentence().start, openSentence().words];
  return openSentence().source.map(({ text }) => ({ text, isReplay: true }));
}

export function addReply(message, reply) {
  const [open, start] = [openSentence(), offset + reply.sentence_start];
  if (message.text && !message.isReplay) open.source.push({ text: message.text, place: offset + reply.pushed });
  const first = sentences.length - 1;
  if (start > open.start) {
    sentences.push({ ...newSentence(start), source: open.source.filter((item) => item.place > start) });
    open.source = open.source.filter((item) => item.place <= start);
  }
  for (let at = first; at < sentences.length; at++) {
    if (sentences[at].source.length) setSource(at - cleared, ` ${sourceOf(sentences[at])}`);
  }
  for (const word of reply.words.slice(repeats)) {
    const at = sentences.findLastIndex((sentence) => sentence.start <= offset + word.source_span[0]);
    const text = (word.joined ? "" : " ") + word.text;
    sentences[at].target += text;
    sentences[at].words += 1;
    addText("target", at - cleared, text);
  }
  repeats = Math.max(0, repeats - reply.words.length);
}

export function clearScreen() {
  sentences.push(newSentence(openSentence().source.at(-1)?.place ?? openSentence().start));
  cleared = sentences.length - 1;
  clearTranscript();
}

export function save(waiting) {
  const isSaved = remember("sessionStorage", "laf-playground", { sentences, cleared, settings, waiting });
  showProblem("storage", isSaved ? "" : "The browser cannot keep the transcript, so download it before you reload.");
}

export function download() {
  const spoken = sentences.filter((sentence) => sentence.source.length || sentence.target);
  const text = spoken.map((sentence) => `${sourceOf(sentence).trim()}\n${sentence.target.trim()}\n`).join("\n");
  element("a", { href: URL.createObjectURL(new Blob([text])), download: "transcript.txt" }).click();
}

sentences.slice(cleared).forEach((sentence, row) => {
  if (sentence.source.length) setSource(row, ` ${sourceOf(sentence)}`);
  if (sentence.target) addText("target", row, sentence.target);
});
