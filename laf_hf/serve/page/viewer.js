// A room for its audience, or with ?overlay for a video mixer.
import { byId, element, languageName, press, recall, remember, request, showProblem, showState, sleep } from "./dom.js";
import { watchRoom } from "./events.js";

const SIZES = [1, 1.2, 1.5, 1.9, 2.4, 3, 4]; // rem
const LINGER_MS = 6000;
const query = new URLSearchParams(location.search);
const isOverlay = query.has("overlay");
const usual = { size: 2, isDark: matchMedia("(prefers-color-scheme: dark)").matches, hasSource: false };
const choices = { ...usual, ...(isOverlay ? {} : recall("localStorage", "laf-viewer")) };
let room = null;
let fading = null;

function choose(changes) {
  Object.assign(choices, changes);
  document.body.style.setProperty("--size", `${SIZES[choices.size]}rem`);
  [byId("smaller").disabled, byId("larger").disabled] = [choices.size === 0, choices.size === SIZES.length - 1];
  press("dark", choices.isDark);
  press("beside", choices.hasSource);
  if (isOverlay) return;
  document.documentElement.dataset.theme = choices.isDark ? "dark" : "light";
  remember("localStorage", "laf-viewer", choices);
}

function watch() {
  const lang = byId("language").value;
  const source = choices.hasSource && lang !== room.source_lang ? room.source_lang : null;
  document.body.classList.toggle("alone", !source);
  byId("announced").lang = lang;
  byId("download").href = `${location.pathname}/transcript.txt?lang=${encodeURIComponent(lang)}`;
  showState("Waiting for the speaker…");
  watchRoom(location.pathname, lang, source, () => {
    showState("");
    document.body.classList.remove("silent");
    clearTimeout(fading);
    fading = setTimeout(() => document.body.classList.add("silent"), LINGER_MS);
  });
}

async function start() {
  while (!room) {
    try {
      room = await request(`${location.pathname}/languages`);
    } catch (error) {
      showProblem("events", error.message);
      if (error.reason === "room") return;
      await sleep(2000);
    }
  }
  const codes = [...room.target_langs, room.source_lang];
  const wishes = [query.get("lang"), ...(isOverlay ? [] : [choices.lang, ...navigator.languages])];
  const forms = wishes.flatMap((code) => [code, code?.split("-")[0]]);
  byId("language").append(...codes.map((value) => element("option", { value, textContent: languageName(value) })));
  byId("language").value = forms.find((code) => codes.includes(code)) ?? codes[0];
  byId("language").onchange = () => {
    choose({ lang: byId("language").value });
    history.replaceState(null, "", `?lang=${encodeURIComponent(choices.lang)}`);
    watch();
  };
  byId("beside").onclick = () => {
    choose({ hasSource: !choices.hasSource });
    watch();
  };
  watch();
}

// A phone that nobody touches would go dark in mid-talk.
const stayAwake = () => navigator.wakeLock?.request().catch(() => {});
document.addEventListener("visibilitychange", stayAwake);
stayAwake();

byId("smaller").onclick = () => choose({ size: choices.size - 1 });
byId("larger").onclick = () => choose({ size: choices.size + 1 });
byId("dark").onclick = () => choose({ isDark: !choices.isDark });
document.documentElement.classList.toggle("overlay", isOverlay);
choose({});
start();
