// The organiser's page. It takes the room's microphone only when asked to, so any number of devices may have it open.
import { stayAwake } from "./awake.js";
import "./correcting.js";
import { byId, checkKey, element, guarded, languageName, option, press, recall, remember, request } from "./dom.js";
import { setText, showBadge, showNote, showProblem, sleep, talkName } from "./dom.js";
import { Watcher } from "./events.js";
import { device, Link, waitingText } from "./link.js";
import { loadMeetings, offerMeetingsIn } from "./meetings.js";
import { Microphone, SHARED } from "./microphone.js";
import { ask, forgetRoom, isCorrecting, known, path, room, setRoom } from "./room.js";
import { loadTalks, showLinks } from "./sharing.js";
import { askedTalk, fillTalkForm } from "./talk_form.js";
import { loadTerms, offerTermsFor } from "./terms.js";
import { beginTalk, clearTalks, handlers } from "./transcript.js";
import { watchTyping } from "./typing.js";

const LOSSES = {
  unheard: "Speech that gave no captions",
  music: "Taken for music, so it has no captions",
  skipped: "Left out, since the model cannot read it",
  language: "The speech sounds like another language",
};
const STORE_LOSS =
  "The server's store had lost the latest words, so they were sent again. " +
  "Check the talk's title, and your latest corrections and terms.";
const POLL_MS = 2000;
const NOTICE_MS = 60_000;
const SILENCE_MS = 15_000; // with no sound at all, which is a cable rather than a pause
const FAR_BEHIND = 45; // seconds. The recogniser itself holds up to 30

const english = (code) => languageName(code, "en");
const reporting = (kind, action) => guarded((text) => showProblem(kind, text), action);
let offer = null;
let watcher = null;
let status = {};
let reached = {}; // the latest reply
let heardAt = 0;
let typedAt = 0;
let noticeTimer = null;
let wasListening = false; // when another device turned out to have the room

const link = new Link({
  room: () => room,
  ready({ talk, pushed }) {
    [byId("take-over").hidden, byId("listen").hidden] = [true, false];
    if (talk < reached.talk || (talk === reached.talk && pushed < reached.pushed)) showLoss(STORE_LOSS);
  },
  reply(reply) {
    reached = reply;
    for (const { kind, text } of reply.notices ?? []) if (kind in LOSSES) showLoss(`${LOSSES[kind]}: ${text}`);
  },
  changed() {
    setText("tentative", waitingText(link));
    if (room) remember("sessionStorage", `laf-waiting-${room.room}`, link.waiting);
  },
  stopped(error) {
    const isTaken = ["replaced", "occupied"].includes(error.reason);
    wasListening = microphone.isOn;
    microphone.turnOff();
    if (isTaken) microphone.forget();
    [byId("take-over").hidden, byId("listen").hidden] = [!isTaken, isTaken];
    showProblem("link", error.message);
  },
});
const microphone = (link.audio = new Microphone(() => link.pump()));

// Viewers get no drafts, so none is asked for.
const endTyping = watchTyping(byId("input"), ({ tentative, ...fields }) => {
  typedAt = Date.now();
  if (Object.keys(fields).length) link.send(fields);
});

function showLoss(textContent) {
  Object.assign(byId("lost"), { textContent, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("lost").hidden = true), NOTICE_MS);
}

function showState() {
  if (!watcher) return;
  const isElsewhere = status.device && status.device !== device;
  if (link.isDown) showBadge("offline", "No connection");
  else if (!microphone.isOn) {
    const [state, text] = watcher.state;
    const isTyping = state === "live" && typedAt > heardAt;
    if (isElsewhere && !isCorrecting && state === "live") showBadge(state, "Live elsewhere");
    else if (isTyping || isElsewhere || isCorrecting || !watcher.isConnected) showBadge(state, text);
    else showBadge("waiting", "Not listening");
  } else if (Date.now() - heardAt > SILENCE_MS) showBadge("warning", "No sound");
  else if (microphone.secondsBehind > FAR_BEHIND) showBadge("warning", "Falling behind");
  else showBadge("live", "Live");
}

function showTalk(talk, isNew) {
  const chosen = byId("language").value;
  const { source_lang: source, target_langs: targets, untranslated } = talk;
  if (isNew) beginTalk(talk.talk, talkName(talk));
  setText("title", talkName(talk));
  const into = targets.length ? `into ${targets.map(english).join(", ")}` : "not translated";
  setText("subtitle", `${source ? english(source) : "The language will be detected"}, ${into}`);
  showNote(
    untranslated.length ? `The server cannot translate this talk into ${untranslated.map(english).join(", ")}.` : "",
  );
  byId("language").replaceChildren(...targets.map((code) => option(code, english(code))));
  byId("language").hidden = !targets.length;
  const target = targets.includes(chosen) ? chosen : (targets[0] ?? "source");
  byId("language").value = target;
  document.body.classList.toggle("alone", !targets.length);
  if (!isCorrecting) {
    showLinks(offer.public_url, target);
    offerTermsFor(targets);
    offerMeetingsIn(targets);
    loadTalks().catch(() => {}); // the watcher tells of a lost connection
  }
  return { target, source: targets.length ? "source" : null };
}

async function poll() {
  const [before, asked] = [status, room];
  const now = await ask("GET", "/status");
  if (asked !== room) return;
  status = now;
  showProblem("token", "");
  if (isCorrecting) return;
  setText("viewers", status.viewers ? `${status.viewers} reading` : "");
  if (before.talk !== status.talk || before.terms_changes !== status.terms_changes) await loadTerms();
  await loadMeetings();
}

function enter(next) {
  setRoom(next);
  [byId("setup").hidden, byId("room").hidden, status, reached] = [true, false, {}, {}];
  byId("talk-dialog").append(byId("talk-form"));
  const on = { ...handlers, talk: showTalk };
  watcher = new Watcher(path(), on, { bySocket: true, bearer: room.speaker_token });
  watcher.start();
  if (isCorrecting) return;
  link.restart(recall("sessionStorage", `laf-waiting-${room.room}`) ?? []);
  if (link.waiting.length) link.open();
}

function leave() {
  watcher?.stop();
  watcher = null;
  setRoom(null);
  microphone.turnOff();
  microphone.forget();
  link.restart([]);
  clearTalks();
  showNote("");
  for (const kind of ["token", "meetings", "microphone", "message"]) showProblem(kind, "");
  for (const id of ["room", "badge", "lost", "suggestion", "take-over"]) byId(id).hidden = true;
  for (const id of ["setup", "listen"]) byId(id).hidden = false;
  setText("title", "Caption a hall");
  setText("subtitle", "A room has one link and one QR code for all its talks.");
  byId("setup-card").append(byId("talk-form"));
  showForm("Open a room", "Open the room", offer);
  byId("earlier").hidden = !known().length;
  byId("rooms").replaceChildren(...known().map(roomItem));
}

function roomItem(item) {
  const name = element("span", { textContent: `${item.title || "Room"}, ${new Date(item.opened).toLocaleString()}` });
  const row = element("li");
  row.append(name, element("button", { textContent: "Enter", onclick: () => enter(item) }));
  return row;
}

function showForm(heading, action, usual) {
  setText("talk-heading", heading);
  setText("talk-submit", action);
  [byId("key-label").hidden, byId("talk-cancel").hidden] = [Boolean(room) || !offer.needs_key, !room];
  fillTalkForm(offer, usual);
}

async function openRoom() {
  const bearer = checkKey(byId("key").value.trim());
  const { room, speaker_token, title } = await request("rooms", { method: "POST", bearer, json: askedTalk() }).catch(
    (error) => {
      if (error.reason !== "key") throw error;
      byId("key-label").hidden = false;
      throw new Error(
        bearer ? "The API key is wrong." : "Enter the API key. The server has printed it, unless you set your own.",
      );
    },
  );
  enter({ room, speaker_token, title });
}

async function startNextTalk() {
  const label = byId("talk-submit").textContent;
  setText("talk-submit", "Finishing this talk…");
  try {
    if (byId("input").value.trim()) endTyping();
    // It may be cancelled while the line is down.
    if (!(await link.finishBefore(() => byId("talk-dialog").open && ask("POST", "/talks", askedTalk())))) return;
  } finally {
    setText("talk-submit", label);
  }
  byId("talk-dialog").close();
  byId("lost").hidden = true;
  if (link.waiting.length && !link.isWanted) link.open(); // the talk was full
}

async function listSounds() {
  const chosen = byId("sound").value || recall("localStorage", "laf-sound");
  const all = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const named = all.filter(({ kind, label, deviceId }) => kind === "audioinput" && label && deviceId !== "default");
  const options = [option("", "Microphone"), ...named.map(({ deviceId, label }) => option(deviceId, label))];
  if (navigator.mediaDevices?.getDisplayMedia) options.push(option(SHARED, "A tab, or the system's sound"));
  byId("sound").replaceChildren(...options);
  byId("sound").value = options.some(({ value }) => value === chosen) ? chosen : "";
}

function showLevel(level) {
  byId("level").value = Math.sqrt(level ?? 0);
  if (level > 0.001) heardAt = Date.now();
  press("listen", level !== null);
  setText("listen", level === null ? "Start captions" : "Stop captions");
  byId("sound").disabled = level !== null;
  if (level === null && link.isWanted) link.send({ final: true });
}

const toggleListening = reporting("microphone", async () => {
  if (microphone.isOn) return microphone.turnOff();
  if (!offer.takes_audio) throw new Error("This server takes only typed text. For speech, start it with --asr.");
  await microphone.turnOn(byId("sound").value, showLevel);
  heardAt = Date.now();
  if (!link.isWanted) link.open();
  await listSounds(); // devices have names only once one is allowed
});

byId("listen").onclick = toggleListening;
byId("sound").onchange = () => {
  remember("localStorage", "laf-sound", byId("sound").value);
  showProblem("microphone", "");
};
byId("take-over").onclick = () => {
  link.open(true);
  if (wasListening && !microphone.isOn) toggleListening();
};
byId("talk-form").onsubmit = guarded(
  (text) => setText("talk-problem", text),
  () => (room ? startNextTalk() : openRoom()),
);
byId("talk-cancel").onclick = () => byId("talk-dialog").close();
byId("next").onclick = () => {
  showForm("End this talk, and start the next", "Start the next talk", watcher.talk ?? offer);
  byId("talk-dialog").showModal();
};
byId("language").onchange = () => watcher.start();
byId("leave").onclick = reporting("request", async () => {
  const isUnsent = !link.isOpen && (link.waiting.length || microphone.isOn);
  if (isUnsent && !confirm("Some of what was said has not reached the room. Leave all the same?")) return;
  if (link.isOpen) await link.finish();
  leave();
});
byId("delete").onclick = reporting("request", async () => {
  if (!confirm("Delete this room, with all its talks and their text?")) return;
  await ask("DELETE", "").catch((error) => error.reason === "room" || Promise.reject(error));
  forgetRoom(room);
  leave();
});
addEventListener("beforeunload", (event) => microphone.isOn && event.preventDefault());
addEventListener("hashchange", () => location.reload()); // another room's link, pasted into this tab
navigator.mediaDevices?.addEventListener("devicechange", listSounds);

document.body.classList.toggle("correcting", isCorrecting);
stayAwake();
listSounds();
while (
  !(offer = await request("languages").catch((error) => showProblem("events", `${error.message} Trying again…`)))
) {
  await sleep(POLL_MS);
}
showProblem("events", "");
if (room) enter(room);
else if (isCorrecting) showNote("Ask the organiser for the link “For correcting”, which is under “Another device”.");
else leave();
setInterval(showState, 250);
for (; ; await sleep(POLL_MS)) {
  if (room)
    await poll().catch((error) => error.reason === "key" && showProblem("token", "This link is wrong, or cut short."));
}
