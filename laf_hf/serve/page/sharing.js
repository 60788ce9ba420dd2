// The organiser's links, QR codes and downloads.
import { byId, element, guarded, languageName, languagesOf, request, setText, showProblem } from "./dom.js";
import { talkName, talkTime } from "./dom.js";
import { ask, path, room } from "./room.js";

const reporting = (action) => guarded((text) => showProblem("request", text), action);
let base = location.href;

export function showLinks(publicUrl, overlayLang) {
  base = publicUrl ? publicUrl.replace(/\/?$/, "/") : location.href;
  const address = new URL(path(), base);
  Object.assign(byId("link"), { href: address, textContent: address });
  byId("qr").src = `${path()}/qr.svg?${new URLSearchParams({ link: address })}`;
  byId("local").hidden = !["localhost", "127.0.0.1", "[::1]"].includes(address.hostname);
  byId("overlay").href = `${address}?overlay&lang=${encodeURIComponent(overlayLang)}`;
}

function showCode(heading, src, href) {
  setText("code-heading", heading);
  byId("code-picture").src = src;
  Object.assign(byId("code-link"), { href, textContent: href });
  byId("code").showModal();
}

const forDevice = (page, heading, tokenOf) =>
  reporting(async () => {
    const body = `${new URL(page, base)}#${room.room}.${await tokenOf()}`;
    const { svg } = await request(`${path()}/qr.svg`, { method: "POST", bearer: room.speaker_token, body });
    showCode(heading, `data:image/svg+xml,${encodeURIComponent(svg)}`, body);
  });

export async function loadTalks() {
  const { talks } = await request(`${path()}/talks`);
  byId("talk-list").replaceChildren(...talks.reverse().map(itemOf));
}

function itemOf(talk) {
  const name = element("strong", { className: "whole", textContent: talkName(talk), dir: "auto" });
  name.append(" ", element("span", { className: "hint", textContent: talkTime(talk) }));
  const links = languagesOf(talk).map((lang) => {
    const href = `${path()}/transcript.${byId("form").value}?${new URLSearchParams({ talk: talk.talk, lang })}`;
    return element("a", { href, download: "", textContent: languageName(lang, "en") });
  });
  const onclick = reporting(async () => {
    if (!confirm(`Delete “${talkName(talk)}” and all its text?`)) return;
    await ask("DELETE", `/talks/${talk.talk}`);
    await loadTalks();
  });
  const item = element("li");
  item.append(name, ...links, element("button", { className: "small danger", textContent: "Delete", onclick }));
  return item;
}

byId("enlarge").onclick = () => showCode("Scan for live captions", byId("qr").src, byId("link").href);
const correctorToken = async () => (await ask("GET", "/corrector")).corrector_token;
byId("for-correcting").onclick = forDevice("correct", "For correcting. Not for the audience", correctorToken);
byId("for-speaking").onclick = forDevice("speak", "For the sound. Not for the audience", () => room.speaker_token);
byId("form").onchange = byId("talks-card").ontoggle = reporting(loadTalks);
