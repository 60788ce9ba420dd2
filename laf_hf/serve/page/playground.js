// The playground: typing, a sample or the browser's speech recognition, spoken into a room of its own.
import { drawLength, drawPath } from "./diagrams.js";
import { byId, checkKey, element, guarded, languageName, press, recall, remember, request } from "./dom.js";
import { setText, showBadge, showProblem, sleep } from "./dom.js";
import { Watcher } from "./events.js";
import { Link, waitingText } from "./link.js";
import { beginTalk, handlers, hooks } from "./transcript.js";
import { FULL_STOP, messagesOf, watchTyping, wordsOf } from "./typing.js";

const SAMPLES = {
  de:
    "Eine Frau in einem roten Kleid geht über die Straße. Zwei Kinder spielen mit einem Ball im Park. " +
    "Ein alter Mann sitzt auf einer Bank und liest eine Zeitung.",
  en:
    "Good morning, and thank you for coming. Today we talk about the future of our city. " +
    "The new bridge will open in the spring.",
};
// For each policy, the least and the most of its k or threshold, and the slider's step.
const RANGES = {
  wait: [1, 9, 1],
  "local-agreement": [1, 6, 1],
  "align-att": [1, 8, 1],
  confidence: [0.05, 0.95, 0.05],
  mma: [0.05, 0.95, 0.05],
  stability: [0.5, 3, 0.05],
  learned: [1, 8, 0.1],
  itst: [0.05, 0.95, 0.05],
  psfuture: [0.05, 0.99, 0.01],
  "hold-n": [0, 8, 1],
};
const SAMPLE_MS = 400;
const KEEP_DAYS = 1;
const ROOM_IS_OVER = ["room", "room_full", "occupied", "replaced"]; // the last two for a duplicated tab
const Recognition = window.SpeechRecognition ?? window.webkitSpeechRecognition;

// `cleared` is the number of sentences that are off the screen, and `query` what the slider asks for.
const kept = {
  room: null,
  model: null,
  query: {},
  cleared: 0,
  isLarge: false,
  ...recall("sessionStorage", "laf-trial"),
};
let key = "";
let offer = null;
let watcher = null;
let opening = null;
let lengthAware = true;
let held = []; // words that the room has, and that wait there for their caption
let tentative = "";
let unplayed = [];
let lastPlayed = ".";
let player = null;
let recogniser = null;

const link = new Link({
  room: () => (opening ??= ownRoom().finally(() => (opening = null))),
  ready(greeting) {
    const { model } = kept; // the old server may have been asked for that while it stopped
    const reopen = () => kept.model !== model && link.open();
    askForModel().then(reopen, () => {});
    lengthAware = greeting.length_aware;
    drawPath(null);
    byId("key-form").hidden = true;
  },
  reply(reply, fields) {
    if (!fields) return;
    if (fields.text && !reply.duplicate) held.push({ text: fields.text, place: reply.pushed });
    held = held.filter(({ place }) => place > reply.captioned);
    setText("draft", reply.draft ?? "");
    for (const { kind, text } of reply.notices ?? []) {
      Object.assign(byId("notice"), { textContent: `“${text}”: ${offer.notices[kind]}.`, hidden: false });
    }
    drawPath(reply);
    drawLength(reply, lengthAware);
  },
  changed() {
    setText("tentative", `${held.map(({ text }) => text).join("")}${waitingText(link)} ${tentative}`.trim());
  },
  lost(error) {
    if (ROOM_IS_OVER.includes(error.reason)) leaveRoom();
    if (error.reason === "invalid") [kept.query, kept.model] = [{}, null];
  },
  stopped(error) {
    if (ROOM_IS_OVER.includes(error.reason)) return link.open();
    const needsKey = error.reason === "key";
    showProblem("link", needsKey ? (key ? "The API key is wrong." : "This server needs its API key.") : error.message);
    byId("key-form").hidden = !needsKey;
  },
});

// The server may have come back with another model, for which the old lag and sample mean nothing.
async function askForModel() {
  offer = await request("languages");
  const [source, target] = offer.pairs[0];
  const model = JSON.stringify([offer.model, offer.setting, source, target]);
  if (model !== kept.model) {
    clearInterval(player);
    press("sample", false);
    [kept.model, kept.query, unplayed, player] = [model, {}, [], null];
  }
  if (kept.room && `${kept.room.source_lang} ${kept.room.target_langs}` !== `${source} ${target}`) leaveRoom();
  setText("subtitle", `${languageName(source, "en")} into ${languageName(target, "en")}, while you type`);
  byId("input").placeholder = `Type or paste ${languageName(source, "en")}. Enter ends a sentence.`;
  byId("sample").hidden = !sample();
  showSetting();
}

async function ownRoom() {
  await askForModel();
  if (!kept.room) {
    const [source_lang, target] = offer.pairs[0];
    const json = {
      title: "Playground",
      source_lang,
      target_langs: [target],
      keep_days: Math.min(KEEP_DAYS, offer.keep_days),
    };
    kept.room = await request("rooms", { method: "POST", bearer: key, json });
    save();
  }
  watch();
  return { ...kept.room, query: kept.query };
}

function watch() {
  if (watcher || !kept.room) return;
  const talk = ({ target_langs: [target] }, isNew) => {
    if (isNew) beginTalk(0, "From here on, the server has a new transcript");
    return { target, source: "source" };
  };
  const on = { ...handlers, talk };
  watcher = new Watcher(`rooms/${kept.room.room}`, on, { bySocket: true, bearer: kept.room.speaker_token });
  watcher.start();
}

// What is on the screen stays, and what waits goes to the next room.
function leaveRoom() {
  watcher?.stop();
  [watcher, kept.room, kept.cleared, held] = [null, null, 0, []];
  link.renumber();
}

function send(fields) {
  tentative = fields.tentative ?? "";
  link.send(fields);
}

function save() {
  remember("sessionStorage", "laf-trial", { ...kept, waiting: link.waiting, typed: byId("input").value });
}

const say = (text, options) => messagesOf(text, options).forEach(send);
const sample = () => SAMPLES[offer.pairs[0][0].slice(0, 2)];
const setting = () => offer.setting.match(/^(.*)-([\d.]+)$/)?.slice(1) ?? [];

function showSetting() {
  const [policy, usual] = setting();
  const [min, max, step] = RANGES[policy] ?? [0, Math.max(1, 2 * usual), 0.01];
  const [value = usual] = Object.values(kept.query);
  byId("lag-label").hidden = !policy;
  Object.assign(byId("lag"), { min: Math.min(min, usual), max: Math.max(max, usual), step, value });
  explainLag();
}

function explainLag() {
  const [[policy], { value }] = [setting(), byId("lag")];
  const words = `${value} word${value === "1" ? "" : "s"} behind`;
  byId("lag-value").value = policy === "wait" ? words : `${policy} ${value}: higher waits longer, and errs less`;
}

// The sentence that it has begun is finished at once, so that it fuses with no other.
function stopSample() {
  if (!player) return;
  clearInterval(player);
  player = null;
  press("sample", false);
  const rest = FULL_STOP.test(lastPlayed)
    ? []
    : unplayed.splice(0, unplayed.findIndex((word) => FULL_STOP.test(word)) + 1);
  say(rest.join(""), { final: true });
}

for (const kind of ["beforeinput", "paste", "drop"]) byId("input").addEventListener(kind, stopSample);
const endTyping = watchTyping(byId("input"), send);

byId("sample").onclick = () => {
  if (player) return stopSample();
  endTyping();
  if (!unplayed.length) unplayed = wordsOf(` ${sample()}`);
  lastPlayed = ".";
  press("sample", true);
  player = setInterval(() => {
    say((lastPlayed = unplayed.shift()));
    if (!unplayed.length) stopSample();
  }, SAMPLE_MS);
};

function listen() {
  const current = (recogniser = Object.assign(new Recognition(), { continuous: true, interimResults: true }));
  current.lang = offer.pairs[0][0];
  current.onresult = (event) => {
    const results = [...event.results].slice(event.resultIndex);
    const text = (isFinal) => results.filter((item) => item.isFinal === isFinal).map((item) => item[0].transcript);
    for (const utterance of text(true)) say(` ${utterance}`, { final: true });
    say("", { tentative: ` ${text(false).join("")}` });
    showProblem("speech", "");
  };
  current.onerror = ({ error }) => {
    if (["no-speech", "aborted"].includes(error)) return;
    showProblem("speech", `Speech recognition has failed: ${error}.`);
    if (error !== "network") stopListening();
  };
  // Browsers end it after a silence, or after a minute.
  current.onend = () => setTimeout(() => recogniser === current && listen(), 300);
  current.start();
}

function stopListening() {
  const stopped = recogniser;
  recogniser = null;
  stopped?.stop();
  press("listen", false);
}

byId("listen").hidden = !Recognition;
byId("listen").onclick = () => {
  showProblem("speech", "");
  if (recogniser) return stopListening();
  press("listen", true);
  listen();
};

// The room keeps the words that are shown, so a new lag applies at once.
byId("lag").oninput = explainLag;
byId("lag").onchange = () => {
  kept.query = { [setting()[0] === "wait" ? "wait_k" : "threshold"]: byId("lag").value };
  if (link.isWanted) link.open();
};

// Ends the sentence, and waits until all that was typed is on the screen. With the line down, it does not wait.
async function settle() {
  stopSample();
  if (byId("input").value.trim()) endTyping();
  let isDone = false;
  link.finish().then(() => (isDone = true));
  const isDown = () => link.isDown || !link.isWanted;
  while (!isDone && !isDown()) await sleep(50);
  const last = isDone && kept.room && (await request(`rooms/${kept.room.room}/languages`).catch(() => null));
  while (last && watcher && watcher.lastId < last.last_id && !isDown()) await sleep(50);
}

const rows = () => [...byId("talks").querySelectorAll(".row")];
const reporting = (action) => guarded((text) => showProblem("request", text), action);
hooks.newRow = (row) => (row.hidden = row.sentence < kept.cleared);

byId("clear").onclick = reporting(async () => {
  await settle();
  unplayed = [];
  for (const row of rows()) row.hidden = true;
  kept.cleared = (byId("talks").lastChild?.lastChild.sentence ?? -1) + 1;
  byId("notice").hidden = true;
  drawPath(null);
});

byId("download").onclick = reporting(async () => {
  await settle();
  const pairs = rows().map((row) => [...row.children].map((side) => `${side.textContent}\n`).join(""));
  const rest = [...held, ...link.waiting.map(({ fields }) => fields)]
    .map(({ text }) => text ?? "")
    .join("")
    .trim();
  const href = URL.createObjectURL(new Blob([[...pairs, ...(rest ? [`${rest}\n`] : [])].join("\n")]));
  element("a", {
    href,
    download: `playground-${new Date().toISOString().slice(0, 19).replace(/\D/g, "-")}.txt`,
  }).click();
});

byId("subtitles").onclick = reporting(async () => {
  await settle();
  if (!kept.room) throw new Error("There is nothing to save yet.");
  if (link.waiting.length) throw new Error("Subtitles need the server. Save the text meanwhile.");
  element("a", { href: `rooms/${kept.room.room}/transcript.srt`, download: "" }).click();
});

byId("key-form").onsubmit = guarded(
  (text) => showProblem("link", text),
  () => {
    key = checkKey(byId("key").value.trim());
    link.open();
  },
);

function showLarge(isLarge) {
  press("large", (kept.isLarge = document.body.classList.toggle("large", isLarge)));
}

byId("large").onclick = () => showLarge(!kept.isLarge);
showLarge(kept.isLarge);
byId("input").value ||= kept.typed ?? "";
link.restart([...(kept.waiting ?? [])]);
addEventListener("pagehide", save);
document.addEventListener("visibilitychange", save); // a phone may end a hidden page without a word
setInterval(() => {
  if (link.isDown) showBadge("offline", "No connection");
  else showBadge(...(watcher?.state[0] === "live" ? ["live", "Live"] : ["waiting", offer ? "Ready" : "Connecting"]));
}, 250);
// A room is opened only for the first word.
if (kept.room || link.waiting.length) link.open();
else {
  await askForModel().catch(() => link.open());
  byId("key-form").hidden = !offer?.needs_key;
}
