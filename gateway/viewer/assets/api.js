// The control API, asked with this browser's pass.

const PASS = "rollway-pass";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function ask(path, key, options) {
  const headers = { authorization: `Bearer ${key}` };
  const response = await fetch(path, { headers, cache: "no-store", ...options });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error.message);
  return answer;
}

export function get(path, query = {}, signal = undefined) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  return ask(`${path}?${new URLSearchParams(given)}`, localStorage.getItem(PASS), { signal });
}

/** Trades a ticket or the admin token for a pass, which is all that the browser keeps. */
export async function enter(key) {
  localStorage.setItem(PASS, (await ask("viewer/passes", key, { method: "POST" })).key);
}

export const hasPass = () => localStorage.getItem(PASS) !== null;
export const session = (id, signal) => get(`sessions/${encodeURIComponent(id)}`, {}, signal);
export const trace = (id, view, signal) => get(`trace/${encodeURIComponent(id)}`, { view }, signal);

export function ofSession(id, part, query, signal) {
  return get(`viewer/sessions/${encodeURIComponent(id)}/${part}`, query, signal);
}

/** A group's rollouts, best first. */
export async function peers({ group, queue }, signal) {
  if (group === null) return [];
  return (await get("viewer/sessions", { group, queue, sort: "reward", limit: 256 }, signal))
    .sessions;
}

/** Null when a data folder is served with no gateway. */
export function status(signal) {
  return get("status", {}, signal).catch((error) =>
    error.status === 404 ? null : Promise.reject(error),
  );
}

export function explain(error) {
  if (error.status === 401)
    return "This browser's pass has ended. Reload the page to get in again.";
  return error instanceof Refusal
    ? error.message
    : `No usable answer from rollway: ${error.message}`;
}

/** Runs `work`, and shows its failure above the page until something succeeds. */
export async function reporting(work) {
  const trouble = document.getElementById("trouble");
  try {
    await work();
    trouble.hidden = true;
  } catch (error) {
    if (error.name === "AbortError") return;
    trouble.textContent = explain(error);
    trouble.hidden = false;
  }
}

/** Repeats `work` while the page is in sight. Slow work is repeated less often. */
export async function keepFresh(signal, work) {
  for (let took = 0; ;) {
    await new Promise((wake) => setTimeout(wake, Math.max(2000, 20 * took)));
    if (signal.aborted) return;
    const began = performance.now();
    if (!document.hidden) await reporting(work);
    took = Math.min(1000, performance.now() - began);
  }
}
