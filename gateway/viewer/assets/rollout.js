// One rollout: what it came to, where its time went, and a tab for each way to read it.

import * as api from "./api.js";
import { callsTab } from "./calls.js";
import { conversationTab } from "./conversation.js";
import { facts, fill, fold, h, longText } from "./dom.js";
import {
  compact,
  count,
  counted,
  decimal,
  isStaged,
  lasted,
  mode,
  moment,
  oneLine,
  state,
} from "./format.js";
import { link } from "./route.js";
import { timeline } from "./timeline.js";
import { tokensTab } from "./tokens.js";

const TABS = ["conversation", "calls", "tokens"];

export async function rolloutPage(params, signal) {
  const { id } = params;
  const tab = TABS.includes(params.tab) ? params.tab : TABS[0];
  const load = () => Promise.all([api.session(id, signal), api.ofSession(id, "calls", {}, signal)]);
  const loading = load();
  const making = {
    conversation: () => conversationTab(params, signal),
    calls: async () => callsTab(params, signal, (await loading)[1].calls),
    tokens: () => tokensTab(params, signal),
  }[tab]();
  const [[session, { calls }], content, peers] = await Promise.all([
    loading,
    // The other tabs may still work.
    making.catch((error) => h("p.empty", { role: "alert" }, api.explain(error))),
    loading.then(([session]) => api.peers(session, signal)),
  ]);

  const [head, chart, news] = [h("section.head"), h("section"), h("span")];
  const draw = (session, calls) => {
    fill(head, title(session, calls), outcome(session, calls));
    fill(
      chart,
      timeline(calls, (call) => link("rollout", { id, tab: "calls", call })),
    );
  };
  draw(session, calls);
  let isOpen = session.state === "open";
  api.keepFresh(signal, async () => {
    if (!isOpen) return;
    const [session, { calls: now }] = await load();
    isOpen = session.state === "open";
    draw(session, now);
    // What is being read stays still until the reader asks.
    const onclick = () => dispatchEvent(new Event("hashchange"));
    const added = now.length - calls.length;
    fill(
      news,
      added > 0 &&
        h("button.primary", { onclick, "data-key": "r" }, `Show ${counted(added, "new call")}`),
    );
  });

  const tabLink = (name, nth) =>
    h(
      "a",
      {
        href: link("rollout", { id, tab: nth ? name : null }),
        "aria-current": name === tab && "page",
        "data-key": nth + 1,
      },
      name,
    );
  return [
    head,
    settings(session),
    chart,
    h("nav.tabs", TABS.map(tabLink), news, group(session, peers, params.tab)),
    content,
  ];
}

export function title(session, calls) {
  const modes = Map.groupBy(calls, (call) => call.mode);
  const staged = [...modes]
    .filter(([name]) => isStaged(name))
    .map(([name, { length }]) =>
      mode(name, length < calls.length ? ` · ${length} of ${calls.length} calls` : ""),
    );
  return h(
    "div.row",
    h("h1", h("a.quiet", { href: link("rollout", { id: session.id }), title: session.id }, session.id)),
    state(session.state),
    staged,
  );
}

export function outcome(session, calls) {
  const { group, end_reason, agent_exit } = session;
  const failed = calls.filter((call) => call.outcome === "error" || call.outcome === "cut").length;
  const stated = (name) => calls.reduce((sum, call) => sum + (call.usage?.[name] ?? 0), 0);
  // The session also counts streams that state no usage, but can lag while it is open.
  const used = (name) => compact(Math.max(session[name], stated(name)));
  return facts({
    Reward: h("b", { title: session.reward }, decimal(session.reward)),
    Group: group && h("a", { href: link("sessions", { group, sort: "reward" }), title: group }, group),
    Queue: session.queue,
    Calls: [count(calls.length), failed > 0 && h("span.bad", ` · ${count(failed)} failed`)],
    "Tokens in": used("input_tokens"),
    "Tokens out": used("output_tokens"),
    Duration: lasted(session),
    Started: moment(session.started_at),
    "End reason": end_reason && oneLine(end_reason),
    "Agent exit": agent_exit,
  });
}

function settings({ meta, set, max_calls, max_tokens }) {
  const isSet = ([, value]) => value !== null && JSON.stringify(value) !== "{}";
  const entry = ([name, value]) =>
    fold([h("b", name), h("span.preview", oneLine(JSON.stringify(value)))], () =>
      longText(JSON.stringify(value, null, 2), "pre"),
    );
  return h(
    "section.settings",
    Object.entries({ meta, set, max_calls, max_tokens }).filter(isSet).map(entry),
  );
}

/** The group's rollouts by reward, and the way to the one that differs most from this. */
function group(session, peers, tab) {
  const at = peers.findIndex((peer) => peer.id === session.id);
  const others = peers.filter((peer) => peer.id !== session.id);
  if (!others.length) return null;
  const distance = (peer) => (peer.reward === null ? -1 : Math.abs(peer.reward - session.reward));
  const farthest = others.reduce((best, peer) => (distance(peer) > distance(best) ? peer : best));
  const chip = ({ id, reward }, nth) =>
    h(
      "a.chip",
      {
        href: link("rollout", { id, tab }),
        title: id,
        "aria-current": nth === at,
        "data-key": (nth === at - 1 && "[") || (nth === at + 1 && "]"),
      },
      decimal(reward),
    );
  return h(
    "span.peers",
    h("span.muted", "Group's rewards"),
    peers.map(chip).slice(Math.max(0, at - 8), Math.max(16, at + 8)),
    h(
      "a.button",
      { href: link("compare", { a: session.id, b: farthest.id }), "data-key": "c" },
      "Compare",
    ),
  );
}
