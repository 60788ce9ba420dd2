// What all pages use. Text enters a page through text nodes only.
export const byId = (id) => document.getElementById(id);
export const element = (name, properties) => Object.assign(document.createElement(name), properties);
export const press = (id, isDown) => byId(id).setAttribute("aria-pressed", isDown);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const problems = new Map();
let state = "";

export function showState(text) {
  state = text;
  showProblem("", "");
}

// A problem stays until its `kind` is given no text. Then the state shows again.
export function showProblem(kind, text) {
  if (text) problems.set(kind, text);
  else problems.delete(kind);
  const shown = [...problems.values()].join(" ") || state;
  if (byId("status").textContent !== shown) byId("status").textContent = shown;
  byId("status").classList.toggle("problem", problems.size > 0);
}

export const asSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

// Each language in its own words, as a reader looks for it.
export function languageName(code) {
  try {
    return new Intl.DisplayNames([code], { type: "language" }).of(code);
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
export async function request(path, { bearer, ...options } = {}) {
  const headers = bearer ? { Authorization: `Bearer ${bearer}` } : {};
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(20_000) }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok) return body;
  throw Object.assign(new Error(asSentence(body?.message ?? "the server cannot be reached")), { reason: body?.error });
}

export function checkKey(key) {
  if (/^[\w.~+-]*$/.test(key)) return key;
  throw Object.assign(new Error("An API key has only letters, digits and _ . ~ + -"), { reason: "key" });
}
