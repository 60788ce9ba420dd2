// A room for its audience, or with ?overlay for a video mixer.
import { stayAwake } from "./awake.js";
import { byId, element, languageName, languagesOf, option, recall, remember, request } from "./dom.js";
import { setText, showBadge, showNote, talkName, talkTime } from "./dom.js";
import { Watcher } from "./events.js";
import { overlay } from "./overlay.js";
import { beginTalk, handlers } from "./transcript.js";

const SIZES = [1, 1.2, 1.5, 1.9, 2.4, 3, 4]; // rem
const query = new URLSearchParams(location.search);
const isOverlay = query.has("overlay");
const choices = { size: 2, hasSource: false, ...(isOverlay ? {} : recall("localStorage", "laf-viewer")) };
choices.lang = query.get("lang") ?? choices.lang;

// The reader's language if the talk has it. A talk's own language is "source" while nobody knows it yet.
function languageIn(talk) {
  const codes = languagesOf(talk);
  const wishes = [choices.lang, ...(isOverlay ? [] : navigator.languages)].filter(Boolean);
  const kin = (wish) => codes.find((code) => code === wish) ?? codes.find((code) => isKin(code, wish));
  if (choices.lang === "source") return talk.source_lang ?? "source";
  return wishes.map(kin).find(Boolean) ?? (choices.lang ? talk.source_lang : codes[0]) ?? "source";
}

const isKin = (first, second) => first.split("-")[0] === second.split("-")[0];

function showTalk(talk, isNew) {
  const target = languageIn(talk);
  const source = choices.hasSource && talk.source_lang && target !== talk.source_lang ? talk.source_lang : null;
  if (isNew) beginTalk(talk.talk, talkName(talk));
  setText("title", (document.title = talk.title || "Live captions"));
  byId("language").replaceChildren(...languagesOf(talk).map((code) => option(code, languageName(code))));
  if (!talk.source_lang) byId("language").append(option("source", "As spoken"));
  byId("language").value = target;
  document.body.classList.toggle("alone", !source);
  const isMissing = talk.source_lang && choices.lang && choices.lang !== "source" && !isKin(target, choices.lang);
  showNote(isMissing ? `This talk is not translated into ${languageName(choices.lang, "en")}.` : "");
  return { target, source };
}

function choose(changes) {
  Object.assign(choices, changes);
  document.body.style.setProperty("--size", `${SIZES[choices.size]}rem`);
  [byId("smaller").disabled, byId("larger").disabled] = [choices.size === 0, choices.size === SIZES.length - 1];
  byId("dark").checked = choices.isDark ?? matchMedia("(prefers-color-scheme: dark)").matches;
  byId("beside").checked = choices.hasSource;
  if ("isDark" in choices) document.documentElement.dataset.theme = choices.isDark ? "dark" : "light";
  remember("localStorage", "laf-viewer", choices);
}

async function showMenu() {
  byId("menu").showModal();
  const { talks } = await request(`${location.pathname}/talks`).catch(() => ({ talks: [] }));
  const items = talks.reverse().map((talk) => {
    const fields = new URLSearchParams({ talk: talk.talk, lang: languageIn(talk) });
    const href = `${location.pathname}/transcript.txt?${fields}`;
    const item = element("li");
    item.append(element("a", { href, download: "", textContent: talkName(talk), dir: "auto" }));
    item.append(element("span", { className: "hint", textContent: talkTime(talk) }));
    return item;
  });
  byId("saved").replaceChildren(...items);
}

if (isOverlay) {
  document.documentElement.classList.add("overlay");
  const on = { ...overlay(), talk: (talk) => ({ target: languageIn(talk) }) };
  new Watcher(location.pathname, on, { bySocket: true }).start();
} else {
  const on = { ...handlers, talk: showTalk };
  const watcher = new Watcher(location.pathname, on);
  byId("language").onchange = () => {
    choose({ lang: byId("language").value });
    history.replaceState(null, "", `?lang=${encodeURIComponent(choices.lang)}`);
    watcher.start();
  };
  byId("beside").onchange = () => {
    choose({ hasSource: byId("beside").checked });
    watcher.start();
  };
  byId("smaller").onclick = () => choose({ size: choices.size - 1 });
  byId("larger").onclick = () => choose({ size: choices.size + 1 });
  byId("dark").onchange = () => choose({ isDark: byId("dark").checked });
  byId("more").onclick = showMenu;
  choose({});
  stayAwake();
  setInterval(() => showBadge(...watcher.state), 250);
  watcher.start();
}
