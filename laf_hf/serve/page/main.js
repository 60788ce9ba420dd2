// Joins the three kinds of input, typing, the sample and the microphone, to a stream.
import { Client } from "./client.js";
import { UNSPACED, beginStream, byId, clear, scroll, showReply, showStatus } from "./view.js";

const SAMPLES = {
  de: "Eine Frau in einem roten Kleid geht über die Straße. Zwei Kinder spielen mit einem Ball im Park. " +
    "Ein alter Mann sitzt auf einer Bank und liest eine Zeitung.",
  en: "Good morning, and thank you for coming. Today we talk about the future of our city. " +
    "The new bridge will open in the spring.",
};
const WORD = new RegExp(`\\s*(?:[${UNSPACED}]\\p{M}*|[^\\s${UNSPACED}]+)`, "gu");
const OPEN_WORD = new RegExp(`\\s?[^\\s${UNSPACED}]*$`, "u");
const SAMPLE_MS = 400;
const Recognition = window.SpeechRecognition ?? window.webkitSpeechRecognition;

let client = null;
let held = []; // messages that wait for a stream
let switching = false;
let model = {};
let player = null;
let recogniser = null;

function connect() {
  client?.close();
  switching = false;
  beginStream();
  client = new Client(byId("lag").value, byId("key").value, {
    ready(greeting) {
      model = greeting;
      byId("key-form").hidden = true;
      byId("sample").hidden = !sample();
      byId("source-pane").lang = model.source_lang ?? "";
      byId("target-pane").lang = model.target_lang ?? "";
      showStatus(`${model.source_lang ?? "source"} → ${model.target_lang ?? "target"}, ${model.setting}`);
    },
    reply: (message, reply) => showReply(message, reply, model.length_aware),
    problem: (text) => showStatus(text, true),
    closed(text, unanswered) {
      [client, switching, held] = [null, false, [...unanswered, ...held]];
      showStatus(`${text} More text will open a new stream.`, true);
    },
  });
  for (const message of held.splice(0)) client.send(message);
}

function send(message) {
  if (client && !switching) return client.send(message);
  held.push(message);
  if (!switching) connect();
}

// A message for each word, as a speaker would give them.
function say(text, { final = false, tentative = "" } = {}) {
  const messages = (text.match(WORD) ?? []).map((word) => ({ text: word }));
  const last = messages.pop() ?? {};
  for (const message of messages) send(message);
  send(final ? { ...last, final } : { ...last, tentative });
}

function sample() {
  return SAMPLES[model.source_lang?.slice(0, 2)];
}

function press(id, isDown) {
  byId(id).setAttribute("aria-pressed", isDown);
}

function stopSample() {
  clearInterval(player);
  player = null;
  press("sample", false);
}

function takeTyped(event) {
  if (event.isComposing) return;
  const lines = byId("input").value.split("\n");
  const rest = lines.pop();
  for (const line of lines) say(line, { final: true });
  const open = rest.slice(-5000).match(OPEN_WORD)[0];
  say(rest.slice(0, rest.length - open.length), { tentative: open });
  byId("input").value = open; // what is sent cannot be edited, so it leaves the box
}

byId("input").addEventListener("input", takeTyped);
byId("input").addEventListener("compositionend", takeTyped);

byId("sample").onclick = () => {
  if (player) return stopSample();
  const words = ` ${sample()}`.match(WORD);
  press("sample", true);
  player = setInterval(() => {
    say(words.shift());
    if (!words.length) stopSample();
  }, SAMPLE_MS);
};

byId("listen").hidden = !Recognition;
byId("listen").onclick = () => {
  if (recogniser) return recogniser.stop();
  recogniser = Object.assign(new Recognition(), { continuous: true, interimResults: true });
  recogniser.lang = model.source_lang ?? "";
  recogniser.onresult = (event) => {
    const results = [...event.results].slice(event.resultIndex);
    const text = (isFinal) => results.filter((item) => item.isFinal === isFinal).map((item) => item[0].transcript);
    for (const utterance of text(true)) say(` ${utterance}`, { final: true });
    say("", { tentative: ` ${text(false).join("")}` });
  };
  recogniser.onerror = (event) => showStatus(`Speech recognition has stopped: ${event.error}.`, true);
  recogniser.onend = () => {
    recogniser = null;
    press("listen", false);
  };
  press("listen", true);
  recogniser.start();
};

byId("lag").oninput = () => (byId("lag-value").value = byId("lag").value);
byId("lag").onchange = () => {
  if (!client) return connect();
  if (!switching) client.finish(connect);
  switching = true;
};

byId("clear").onclick = () => {
  stopSample();
  [held, byId("input").value] = [[], ""];
  clear();
  connect();
};

byId("large").onclick = () => {
  press("large", document.body.classList.toggle("large"));
  scroll();
};

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  connect();
};

byId("lag").oninput(); // a reload may keep the slider's place
const health = await fetch("health").then((response) => response.json()).catch(() => ({}));
byId("key-form").hidden = !health.needs_key;
if (health.needs_key) showStatus("This server needs its API key.");
else if (!client) connect();
