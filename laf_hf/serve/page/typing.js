// Turns what is typed or pasted into a message for each word, as a speaker would give them.
const UNSPACED = "\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff\\u3001-\\u30ff\\u3400-\\u9fff\\uff01-\\uff9f";
const WORD = new RegExp(`\\s*(?:[${UNSPACED}]\\p{M}*|[^\\s${UNSPACED}]+)`, "gu");
const OPEN_WORD = new RegExp(`[^\\s${UNSPACED}]*$`, "u");
const ENDS_UNSPACED = new RegExp(`[${UNSPACED}]$`, "u");
export const FULL_STOP = /[.!?。！？]["'”“»«)]*\s*$/;

export const wordsOf = (text) => text.match(WORD) ?? [];

export function messagesOf(text, { final = false, tentative = "" } = {}) {
  const messages = wordsOf(text).map((word) => ({ text: word }));
  const last = messages.pop() ?? {};
  return [...messages, final ? { ...last, final } : { ...last, tentative }];
}

// In text with full stops, a line break is only where the line was full, unless it follows a heading or a paragraph.
export function unwrapped(text) {
  const lines = text.split(/\r\n?|\n/);
  if (!lines.some((line) => FULL_STOP.test(line))) return lines.join("\n");
  const width = lines.reduce((most, line) => Math.max(most, line.length), 0);
  return lines.reduce((whole, line, at) => {
    const before = lines[at - 1];
    const wouldHaveFitted = before.length + 1 + line.trim().split(/\s/)[0].length < 0.7 * width;
    if (!before.trim() || !line.trim() || (wouldHaveFitted && !/^\s*\p{Ll}/u.test(line))) return `${whole}\n${line}`;
    return whole + (ENDS_UNSPACED.test(before) ? "" : " ") + line;
  });
}

// Returns a function that ends the sentence with whatever the box still holds.
export function watchTyping(box, send) {
  let gap = " "; // what stood between the last word that was sent and the text in the box

  function take(isWhole) {
    const lines = (gap + box.value).split("\n");
    const rest = isWhole ? "" : lines.pop();
    const open = rest.slice(-5000).match(OPEN_WORD)[0];
    const done = rest.slice(0, rest.length - open.length);
    box.value = open; // what is sent cannot be edited, so it leaves the box
    gap = lines.length || /\s$/.test(done) ? " " : "";
    for (const line of lines) messagesOf(line, { final: true }).forEach(send);
    if (!isWhole) messagesOf(done, { tentative: open }).forEach(send);
  }

  function onInput(event) {
    if (event.isComposing) return;
    take(/\S\s+\S/.test(event.data ?? "") && FULL_STOP.test(box.value));
  }

  // Nobody is in the middle of typing the first or the last word of a paste.
  function onPaste(event) {
    const text = (event.clipboardData ?? event.dataTransfer).getData("text/plain");
    if (!/\S\s+\S/.test(text) && !FULL_STOP.test(text) && !FULL_STOP.test(box.value)) return; // part of a word
    event.preventDefault();
    box.setRangeText(`${ENDS_UNSPACED.test(box.value) ? "" : " "}${unwrapped(text)} `);
    take(FULL_STOP.test(box.value) || text.includes("\n"));
  }

  box.addEventListener("paste", onPaste);
  box.addEventListener("drop", onPaste);
  box.addEventListener("input", onInput);
  box.addEventListener("compositionend", onInput);
  return () => take(true);
}
