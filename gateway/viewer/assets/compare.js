// Two rollouts side by side, from where their main conversations diverge.

import * as api from "./api.js";
import { mainOf } from "./branches.js";
import { fill, fold, h, lazyList, select } from "./dom.js";
import { counted, decimal } from "./format.js";
import { messageRow, wording } from "./messages.js";
import { outcome, title } from "./rollout.js";
import { here, link } from "./route.js";

async function load(id, signal) {
  const [session, { calls }, { conversations }] = await Promise.all([
    api.session(id, signal),
    api.ofSession(id, "calls", {}, signal),
    api.trace(id, "conversations", signal),
  ]);
  const branch = mainOf(conversations);
  return { session, calls, branch, messages: conversations[branch]?.messages ?? [] };
}

/** How many messages two conversations share at their start. */
function sharedStart(one, other) {
  const differs = (message, at) =>
    message.role !== other[at]?.role || wording(message) !== wording(other[at]);
  const differing = one.findIndex(differs);
  return differing < 0 ? one.length : differing;
}

/** The messages' indexes, cut before each reply, so that the two sides stay level turn by turn. */
function turnsFrom(messages, start) {
  const turns = [];
  for (let at = start; at < messages.length; at += 1) {
    if (at === start || messages[at].role === "assistant") turns.push([]);
    turns.at(-1).push(at);
  }
  return turns;
}

export async function comparePage(params, signal) {
  const sides = await Promise.all([load(params.a, signal), load(params.b, signal)]);
  const peers = await api.peers(sides[0].session, signal);
  const [a, b] = sides.map((side) => side.messages);
  const shared = sharedStart(a, b);

  const head = ({ session, calls }, nth) => {
    const choices = new Map(
      [...peers, session].map(({ id, reward }) => [id, `${decimal(reward)} · ${id}`]),
    );
    const onchange = ({ target }) => location.assign(here({ ["ab"[nth]]: target.value }));
    const heading = title(session, calls);
    heading.append(
      select({ onchange, "aria-label": "Another rollout of the group" }, [...choices], session.id),
    );
    return h("section.head", heading, outcome(session, calls));
  };
  const holder = h("div");
  let open = false;
  const turns = sides.map(({ messages }) => turnsFrom(messages, shared));
  const rest = Array.from({ length: Math.max(turns[0].length, turns[1].length) }, (_, nth) => nth);
  const cell = ({ session, branch, messages }, side, nth) => {
    if (!turns[side][nth]) return h("div.ended", nth === turns[side].length && "Ends here");
    const href = (at) => link("rollout", { id: session.id, branch, message: at });
    return h(
      "div",
      turns[side][nth].map((at) => messageRow(messages[at], at, { open, href: href(at) })),
    );
  };
  const row = (nth) => {
    const [one, other] = sides.map(
      ({ messages }, side) => turns[side][nth]?.map((at) => messages[at]) ?? [],
    );
    const isSame = one.length === other.length && sharedStart(one, other) === one.length;
    return h(
      isSame ? "div.pair.turn.same" : "div.pair.turn",
      { title: isSame && "The same in both" },
      sides.map((each, side) => cell(each, side, nth)),
    );
  };
  const draw = () => fill(holder, lazyList(rest, row, { batch: 8, height: 100 }));
  const onclick = ({ target }) => {
    fill(target, (open = !open) ? "Fold all" : "Unfold all");
    draw();
  };
  draw();
  return [
    h("div.pair", sides.map(head)),
    h(
      "div.card.compared",
      shared > 0 &&
        h(
          "div.shared",
          fold(`${counted(shared, "message")} in common`, () =>
            lazyList(a.slice(0, shared), (message, at) => messageRow(message, at)),
          ),
        ),
      h(
        "div.fork.row",
        h(
          "span",
          rest.length ? `They diverge at message ${shared}` : "The two conversations are the same",
        ),
        rest.length > 0 && h("button", { onclick, "data-key": "e" }, "Unfold all"),
      ),
      a[shared] && b[shared] && firstDifference(wording(a[shared]), wording(b[shared])),
      holder,
    ),
  ];
}

/** In a long message, the place is hard to find by eye. */
function firstDifference(one, other) {
  let at = 0;
  while (at < one.length && one[at] === other[at]) at += 1;
  if (at === 0) return null;
  const from = Math.max(0, at - 60);
  const excerpt = (text) =>
    h(
      "pre",
      from > 0 && "…",
      text.slice(from, at),
      h("mark", text.slice(at, at + 80) || "(ends)"),
      text.length > at + 80 && "…",
    );
  return h("div.pair.difference", [one, other].map(excerpt));
}
