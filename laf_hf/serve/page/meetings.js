// The meetings that get the room's captions. Their addresses never come back from the server.
import { byId, element, guarded, languageName, option, setText, showProblem } from "./dom.js";
import { ask } from "./room.js";

const show = (text) => setText("meeting-problem", text);
const nameOf = (lang) => (lang === "source" ? "As spoken" : languageName(lang, "en"));
let shown = "";

export function offerMeetingsIn(codes) {
  const chosen = byId("meeting-language").value;
  byId("meeting-language").replaceChildren(...[...codes, "source"].map((code) => option(code, nameOf(code))));
  if ([...codes, "source"].includes(chosen)) byId("meeting-language").value = chosen;
}

export async function loadMeetings() {
  const { meetings } = await ask("GET", "/meetings");
  const ids = meetings.map(({ id }) => id).join();
  if (ids !== shown) byId("meetings").replaceChildren(...meetings.map(itemOf)); // or a button would lose its focus
  shown = ids;
  meetings.forEach(({ sent, problem }, at) => {
    const state = problem ? "failing" : `${sent} line${sent === 1 ? "" : "s"} sent`;
    byId("meetings").children[at].querySelector(".hint").textContent = state;
  });
  setText("meetings-count", String(meetings.length || ""));
  const problems = meetings
    .filter(({ problem }) => problem)
    .map(({ problem }) => `A meeting gets no captions: ${problem}.`);
  showProblem("meetings", problems.length ? `${problems.join(" ")} Its lines wait.` : "");
}

function itemOf({ id, platform, lang }) {
  const onclick = guarded(show, async () => {
    await ask("DELETE", `/meetings/${id}`);
    await loadMeetings();
  });
  const item = element("li");
  item.append(element("span", { textContent: `${platform}, ${nameOf(lang)}` }), element("span", { className: "hint" }));
  item.append(element("button", { type: "button", className: "small danger", textContent: "Stop", onclick }));
  return item;
}

byId("meeting-form").onsubmit = guarded(show, async () => {
  await ask("POST", "/meetings", { url: byId("meeting-address").value, lang: byId("meeting-language").value });
  byId("meeting-address").value = "";
  await loadMeetings();
});
