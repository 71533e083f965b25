// Numbers, times and states as people read them.

import { h } from "./dom.js";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const decimal = (number) => (number === null ? "–" : String(Number(number.toPrecision(4))));
export const percent = (part, all) => `${all ? Math.round((100 * part) / all) : 0}%`;
export const moment = (time) => clock.format(new Date(time));

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function duration(ms) {
  if (ms === null) return "–";
  if (ms < 1000) return `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const [seconds, minutes] = [Math.floor(ms / 1000), Math.floor(ms / 60_000)];
  return minutes < 60
    ? `${minutes}m ${seconds % 60}s`
    : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function lasted(session) {
  const end = session.ended_at ? Date.parse(session.ended_at) : Date.now();
  return duration(Math.max(0, end - Date.parse(session.started_at)));
}

export const oneLine = (text) =>
  text
    .slice(0, 400)
    .replace(/[ \t\n]+/g, " ")
    .replace(/([-=_*#])\1{8,}/g, "$1$1$1")
    .trim();
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** JSON with indents, and any other text as it is. */
export function indented(text) {
  try {
    return JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text;
  }
}

const TONES = new Map(
  Object.entries({
    open: "active",
    starting: "active",
    finished: "good",
    ok: "good",
    running: "good",
    up: "good",
    aborted: "warn",
    expired: "warn",
    cancelled: "warn",
    restarting: "warn",
    paused: "warn",
    error: "bad",
    cut: "bad",
    crash_loop: "bad",
    ejected: "bad",
    stopped: "bad",
  }),
);

export const state = (name) => h("span.state", { "data-tone": TONES.get(name) }, name);
export const isStaged = (mode) => mode === "mock" || mode === "replay";

/** How a call is answered. No model is behind a mock or a replay, and that must not be missed. */
export function mode(name, detail = "") {
  if (!name) return null;
  if (!isStaged(name)) return h("span.mode", name);
  return h("span.mode.staged", { title: "Not a live model" }, name, detail);
}
