// Correcting or withdrawing a sentence, and making a replacement of the correction.
import { byId, guarded, setText, showProblem } from "./dom.js";
import { ask } from "./room.js";
import { changeTerms } from "./terms.js";
import { correctSentence, hooks } from "./transcript.js";

let open = null;
let suggested = {};
const shownSide = (row) => (row.querySelector(".source").lang ? "source" : "target");
const textOf = (row) => row.querySelector(`.${shownSide(row)}`).textContent;
const show = (text) => setText("correction-problem", text);

hooks.newRow = (row, talk) => {
  Object.assign(row, { role: "button", tabIndex: 0 });
  row.onclick = () => {
    open = { row, talk, text: textOf(row) };
    byId("corrected").value = open.text || (row.withdrawnText ?? "");
    show("");
    byId("correction").showModal();
  };
  row.onkeydown = (event) => {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    row.click();
  };
};

async function save(text) {
  const { row, talk } = open;
  const [before, now] = [open.text, textOf(row)];
  if (now !== before) {
    // or the correction would silently undo that
    open.text = now;
    const hasGrown = before && now.startsWith(before);
    if (hasGrown) byId("corrected").value += now.slice(before.length);
    throw new Error(
      hasGrown ? "The sentence has gone on. Check it, and try again." : `It has been changed to “${now}”.`,
    );
  }
  const reply = await ask("PUT", `/sentences/${row.sentence}?talk=${talk}`, { text });
  row.withdrawnText = before || row.withdrawnText;
  // The events of an earlier talk no longer come.
  for (const { className, lang } of row.children) {
    if (lang in reply.texts) correctSentence(className, { text: reply.texts[lang], lang }, row);
  }
  byId("correction").close();
  suggested = reply.replace;
  const pairs = Object.entries(suggested).map(([heard, written]) => `“${written}” for “${heard}”`);
  setText("suggested", `Write ${pairs.join(", and ")} from now on?`);
  byId("suggestion").hidden = !pairs.length;
}

byId("correction-form").onsubmit = guarded(show, () => save(byId("corrected").value));
byId("withdraw").onclick = guarded(show, () => save(""));
byId("correction-cancel").onclick = () => byId("correction").close();
byId("corrected").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  byId("correction-form").requestSubmit();
};
byId("once").onclick = () => (byId("suggestion").hidden = true);
byId("always").onclick = guarded(
  (text) => showProblem("terms", text),
  async () => {
    await changeTerms({ add: { replace: suggested } });
    byId("suggestion").hidden = true;
  },
);
