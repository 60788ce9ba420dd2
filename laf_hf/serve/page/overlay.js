// Two lines for a video mixer. They roll up one at a time, so that a burst of words is read too.
import { element } from "./dom.js";

const LINGER_MS = 6000;
const LINE_MS = 1200;
const HURRIED_LINE_MS = 700; // when more than MANY_LINES wait
const MANY_LINES = 4;

// Returns the handlers for a Watcher.
export function overlay() {
  const box = document.body.appendChild(element("div", { id: "lines" }));
  const content = box.appendChild(element("div"));
  let top = 0; // the lines that have rolled off, counting two blank ones at the start
  let [rolledAt, changedAt] = [0, 0];
  const lineHeight = () => box.getBoundingClientRect().height / 2;
  const linesOf = (part) => Math.round(part.getBoundingClientRect().height / lineHeight());
  const find = ({ talk, sentence }) => [...content.children].find((row) => row.key === `${talk}:${sentence}`);
  let isPast = false;

  function roll() {
    const waiting = linesOf(content) - 2 - top;
    if (isPast || waiting < 0) top += waiting;
    else if (waiting && Date.now() - rolledAt >= (waiting > MANY_LINES ? HURRIED_LINE_MS : LINE_MS)) {
      top += 1;
      rolledAt = Date.now();
    }
    isPast = false;
    while (content.children.length > 20 && linesOf(content.firstChild) + 2 < top) {
      top -= linesOf(content.firstChild);
      content.firstChild.remove();
    }
    content.style.translate = `0 ${-top}lh`;
    box.classList.toggle("silent", Date.now() - Math.max(rolledAt, changedAt) > LINGER_MS);
  }

  setInterval(roll, 100);
  return {
    word(_, word, isFresh) {
      if (isFresh && isPast) roll();
      const key = `${word.talk}:${word.sentence}`;
      if (content.lastChild?.key !== key) content.append(element("p", { key, dir: "auto", lang: word.lang }));
      content.lastChild.append((word.joined ? "" : " ") + word.text);
      [isPast, changedAt] = [!isFresh, Date.now()];
    },
    correction(_, { talk, sentence, text, lang }) {
      const last = content.lastChild?.key.split(":").map(Number) ?? [-1, -1];
      const isNewest = talk > last[0] || (talk === last[0] && sentence > last[1]);
      if (isNewest) content.append(element("p", { key: `${talk}:${sentence}`, dir: "auto", lang }));
      const row = find({ talk, sentence });
      if (!row) return;
      const first = Math.round((row.getBoundingClientRect().top - content.getBoundingClientRect().top) / lineHeight());
      const before = linesOf(row);
      row.textContent = text;
      if (!isNewest && first + before <= top)
        top += linesOf(row) - before; // it has gone, so the screen stays still
      else changedAt = Date.now();
    },
    amendment({ talk, sentence, texts = {} }) {
      for (const row of content.children) {
        const [ofTalk, number] = row.key.split(":").map(Number);
        if (ofTalk !== talk || (sentence ?? number) !== number) continue;
        this.correction(null, { talk, sentence: number, text: texts[row.lang] ?? "" });
      }
    },
    reset() {
      content.replaceChildren();
    },
    again() {
      content.replaceChildren();
    },
  };
}
