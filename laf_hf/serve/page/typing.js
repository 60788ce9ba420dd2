// Turns what is typed or pasted into a message for each word, as a speaker would give them.
const UNSPACED = "\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff\\u3001-\\u30ff\\u3400-\\u9fff\\uff01-\\uff9f";
const WORD = new RegExp(`\\s*(?:[${UNSPACED}]\\p{M}*|[^\\s${UNSPACED}]+)`, "gu");
const OPEN_WORD = new RegExp(`[^\\s${UNSPACED}]*$`, "u");
export const FULL_STOP = /[.!?。！？]["'”“»«)]*\s*$/;

export const wordsOf = (text) => text.match(WORD) ?? [];

export function messagesOf(text, { final = false, tentative = "" } = {}) {
  const messages = wordsOf(text).map((word) => ({ text: word }));
  const last = messages.pop() ?? {};
  return [...messages, final ? { ...last, final } : { ...last, tentative }];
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
    // Nobody is in the middle of typing the last word of a paste.
    const isPasted = /Paste|Drop/.test(event.inputType);
    const hasSeveralWords = isPasted || /\S\s+\S/.test(event.data ?? "");
    const isWhole = (hasSeveralWords && FULL_STOP.test(box.value)) || (isPasted && box.value.includes("\n"));
    if (isPasted) box.value += " ";
    take(isWhole);
  }

  box.addEventListener("input", onInput);
  box.addEventListener("compositionend", onInput);
  return () => take(true);
}
