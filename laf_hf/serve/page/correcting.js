// Correcting or withdrawing a sentence, and making a replacement of the correction.
import { byId, guarded, setText, showProblem } from "./dom.js";
import { ask } from "./room.js";
import { hooks } from "./transcript.js";

let open = null;
let saved = null; // the correction that the suggestion is about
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
  const route = `/sentences/${row.sentence}?talk=${talk}`;
  const reply = await ask("PUT", route, { text });
  row.withdrawnText = before || row.withdrawnText;
  byId("correction").close();
  saved = { row, route, text, known: [before, ...Object.values(reply.texts)] };
  const pairs = Object.entries(reply.replace).map(([heard, written]) => `“${written}” for “${heard}”`);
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
    const { row, route, text, known } = saved;
    if (!known.includes(textOf(row))) throw new Error("Somebody has changed that sentence since. Correct it again.");
    await ask("PUT", route, { text, replace: true });
    byId("suggestion").hidden = true;
  },
);
