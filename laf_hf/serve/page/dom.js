// What all pages use. Text enters a page through text nodes only.
export const byId = (id) => document.getElementById(id);
export const element = (name, properties) => Object.assign(document.createElement(name), properties);
export const press = (id, isDown) => byId(id).setAttribute("aria-pressed", isDown);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const option = (value, textContent) => element("option", { value, textContent });

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text; // or a screen reader would say it again
}

// `state` is "live", "waiting", "warning" or "offline".
export function showBadge(state, text) {
  Object.assign(byId("badge"), { hidden: false }).dataset.state = state;
  setText("badge", text);
}

const problems = new Map();
let note = "";

export function showNote(text) {
  note = text;
  showProblem("", "");
}

// A problem stays until its `kind` is given no text. Then the note shows again.
export function showProblem(kind, text) {
  if (text) problems.set(kind, text);
  else problems.delete(kind);
  setText("status", [...new Set(problems.values())].join(" ") || note);
  byId("status").classList.toggle("problem", problems.size > 0);
}

// A handler that runs once at a time, so that a double click counts once. `show` gets what went wrong, or "".
export function guarded(show, action) {
  let isBusy = false;
  return async (event) => {
    event?.preventDefault();
    if (isBusy) return;
    isBusy = true;
    show("");
    try {
      await action();
    } catch (error) {
      show(error.message);
    }
    isBusy = false;
  };
}

export const asSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const talkName = (talk) => talk.title || `Talk ${talk.talk}`;
export const languagesOf = (talk) => [...talk.target_langs, talk.source_lang].filter(Boolean);
export const talkTime = (talk) =>
  new Date(1000 * talk.started).toLocaleString([], { weekday: "short", hour: "numeric", minute: "2-digit" });

// By default each language in its own words, as a reader looks for it.
export function languageName(code, writtenIn = code) {
  try {
    return new Intl.DisplayNames([writtenIn], { type: "language" }).of(code);
  } catch {
    return code;
  }
}

// `area` is "localStorage" or "sessionStorage". A browser may forbid either, or find it full.
export function recall(area, key) {
  try {
    return JSON.parse(window[area].getItem(key));
  } catch {
    return null;
  }
}

export function remember(area, key, value) {
  try {
    window[area].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

// The server's JSON. A refusal is thrown with its `reason`.
export async function request(path, { bearer, json, ...options } = {}) {
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  if (json) options.body = JSON.stringify(json);
  const signal = AbortSignal.timeout(options.method ? 120_000 : 20_000);
  const response = await fetch(path, { ...options, headers, signal }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok) return body;
  throw Object.assign(new Error(asSentence(body?.message ?? "the server cannot be reached")), { reason: body?.error });
}

export function socketTo(path, bearer) {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, bearer ? ["bearer", bearer] : []);
}

export function checkKey(key) {
  if (/^[\w.~+-]*$/.test(key)) return key;
  throw Object.assign(new Error("An API key has only letters, digits and _ . ~ + -"), { reason: "key" });
}
