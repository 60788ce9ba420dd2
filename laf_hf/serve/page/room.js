// The room that the organiser's page is in, and those that this browser has been in.
import { recall, remember, request } from "./dom.js";

export const known = () => recall("localStorage", "laf-rooms") ?? [];

// A link for another device has the token after its #, which no server or log sees. It leaves the address at once.
const [, name, token] = location.hash.match(/^#(\w+)\.([\w-]+)$/) ?? [];
if (name) history.replaceState(null, "", location.pathname);

// A corrector's token is kept apart, so that it never takes the place of the room's own in an organiser's browser.
export const isCorrecting = location.pathname.endsWith("/correct");
const latest = (key) => recall("sessionStorage", key) ?? recall("localStorage", key);
const key = isCorrecting ? "laf-corrected-room" : "laf-room";

export let room = name ? { room: name, speaker_token: token } : (latest(key) ?? latest("laf-room"));

export const path = () => `rooms/${room.room}`;
export const ask = (method, route, json) => request(path() + route, { method, json, bearer: room.speaker_token });

export function setRoom(next) {
  room = next && { opened: Date.now(), ...known().find((item) => item.room === next.room), ...next };
  for (const area of ["sessionStorage", "localStorage"]) remember(area, key, room);
  if (room && !isCorrecting)
    remember("localStorage", "laf-rooms", [room, ...known().filter((item) => item.room !== room.room)]);
}

export function forgetRoom(gone) {
  remember(
    "localStorage",
    "laf-rooms",
    known().filter((item) => item.room !== gone.room),
  );
}
