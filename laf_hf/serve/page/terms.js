// The room's names, terms and replacements, as the server has them.
import { byId, element, guarded, languageName, option, setText } from "./dom.js";
import { ask } from "./room.js";

const show = (text) => setText("terms-problem", text);

const changeTerms = async (changes) => list(await ask("PATCH", "/terms", changes));
export const loadTerms = async () => list(await ask("GET", "/terms"));

export function offerTermsFor(targets) {
  const chosen = byId("term-kind").value;
  const terms = targets.map((code) => option(`into ${code}`, `A term in ${languageName(code, "en")}`));
  byId("term-kind").replaceChildren(
    option("names", "Names, kept as they are"),
    ...terms,
    option("replace", "A replacement"),
  );
  byId("term-kind").value = chosen;
  if (!byId("term-kind").value) byId("term-kind").value = "names";
  showFields();
}

function showFields() {
  const kind = byId("term-kind").value;
  [byId("names").hidden, byId("pair").hidden] = [kind !== "names", kind === "names"];
  const [first, second] = kind === "replace" ? ["What is heard", "What to write"] : ["The term", "Its translation"];
  Object.assign(byId("term"), { placeholder: first, ariaLabel: first });
  Object.assign(byId("meaning"), { placeholder: second, ariaLabel: second });
}

// `asTerms` makes the server's form of some pairs.
function group(heading, pairs, asTerms) {
  const items = element("ul", { className: "list" });
  for (const [term, meaning] of pairs) {
    const onclick = guarded(show, () => changeTerms({ remove: asTerms({ [term]: "" }) }));
    items
      .appendChild(element("li"))
      .append(
        element("span", { textContent: meaning ? `${term} → ${meaning}` : term, dir: "auto" }),
        element("button", {
          type: "button",
          className: "small",
          textContent: "Remove",
          ariaLabel: `Remove ${term}`,
          onclick,
        }),
      );
  }
  return pairs.length ? [element("h3", { textContent: heading }), items] : [];
}

function list({ names, glossaries, replace }) {
  const into = ([code, terms]) =>
    group(`In ${languageName(code, "en")}`, Object.entries(terms), (pairs) => ({ glossaries: { [code]: pairs } }));
  byId("terms").replaceChildren(
    ...group(
      "Kept as they are",
      names.map((name) => [name]),
      (pairs) => ({ names: Object.keys(pairs) }),
    ),
    ...Object.entries(glossaries).flatMap(into),
    ...group("Replaced before translating", Object.entries(replace), (pairs) => ({ replace: pairs })),
  );
  setText("terms-count", String(byId("terms").querySelectorAll("li").length || ""));
}

byId("term-kind").onchange = showFields;
byId("terms-form").onsubmit = guarded(show, async () => {
  const [kind, code] = byId("term-kind").value.split(" ");
  const names = byId("names")
    .value.split(/[\n;,\t]/)
    .map((name) => name.trim())
    .filter(Boolean);
  const pair = { [byId("term").value]: byId("meaning").value };
  if (kind === "names" && names.some((name) => /=|->|→/.test(name)))
    throw new Error("For a translation, choose “A term”.");
  if (kind !== "names" && !(byId("term").value.trim() && byId("meaning").value.trim()))
    throw new Error("Fill in both.");
  await changeTerms({
    add: { names: { names }, replace: { replace: pair }, into: { glossaries: { [code]: pair } } }[kind],
  });
  for (const id of ["names", "term", "meaning"]) byId(id).value = "";
});
