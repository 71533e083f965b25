// Lets the browser in, and shows the page that the address names.

import * as api from "./api.js";
import { comparePage } from "./compare.js";
import { fill, h } from "./dom.js";
import { isStaged, mode } from "./format.js";
import { onKey } from "./keys.js";
import { rolloutPage } from "./rollout.js";
import { current, link, note } from "./route.js";
import { sessionsPage } from "./sessions.js";
import { signIn } from "./signin.js";
import { statusPage } from "./status.js";

const PAGES = new Map(
  Object.entries({
    sessions: sessionsPage,
    rollout: rolloutPage,
    compare: comparePage,
    status: statusPage,
  }),
);
const THEME = "rollway-theme";

const main = document.querySelector("main");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const {
    page,
    params: { ticket, ...params },
  } = current();
  main.ariaBusy = "true";
  const content = await make(page, params, ticket, signal);
  if (signal.aborted) return;
  document.title = `${page === "rollout" ? encodeURI(params.id) : page} · rollway`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === link(page) ? "page" : null;
  }
  document.getElementById("trouble").hidden = true;
  fill(main, content);
  main.ariaBusy = "false";
  scrollTo(0, history.state?.scroll ?? 0);
}

async function make(page, params, ticket, signal) {
  if (ticket) note({ ticket: null });
  const spent = ticket && "This link was used before, or is over five minutes old.";
  try {
    // With a spent ticket, an earlier pass may still do.
    if (ticket)
      await api.enter(ticket).catch((error) => error.status === 401 || Promise.reject(error));
    if (!api.hasPass()) return signIn(spent, show);
    if (!PAGES.has(page)) return h("p.empty", "There is no such page.");
    const [content] = await Promise.all([PAGES.get(page)(params, signal), showModes(signal)]);
    return content;
  } catch (error) {
    return error.status === 401
      ? signIn(spent, show)
      : h("p.empty", { role: "alert" }, api.explain(error));
  }
}

/** On every page: whether something other than a live model answers this gateway's calls. */
async function showModes(signal) {
  const modes = document.getElementById("modes");
  if (modes.dataset.known) return;
  const status = await api.status(signal);
  const hops = status ? Object.values({ ...status.upstreams, ...status.sidecars }) : [];
  const staged = [...new Set(hops.map((hop) => hop.mode).filter(isStaged))];
  fill(modes, status ? staged.map((name) => mode(name, " gateway")) : mode("no gateway"));
  modes.dataset.known = "true";
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

async function copyLink({ target }) {
  // Over plain HTTP, only a page on loopback has a clipboard.
  if (!navigator.clipboard) return prompt("The link to this view", location.href);
  await navigator.clipboard.writeText(location.href);
  fill(target, "Copied");
  setTimeout(() => fill(target, "Copy link"), 1200);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.getElementById("theme").addEventListener("click", switchTheme);
document.getElementById("copy").addEventListener("click", copyLink);
history.scrollRestoration = "manual";
// So that going back returns to the same rows.
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), true);
addEventListener("keydown", onKey);
addEventListener("hashchange", show);
show();
