// A rollout's branches as a tree, each under the one that it left, with the reason.

import { h } from "./dom.js";
import { sharedStart } from "./messages.js";

const MAX_INDENT = 5;

/** For each conversation: the earlier one that it shares most with, how much, and why it left. */
export function forksOf(conversations) {
  return conversations.map(({ messages, tools }, nth) => {
    const shares = conversations.slice(0, nth).map((earlier) => sharedStart(messages, earlier.messages));
    const shared = Math.max(0, ...shares);
    if (shared === 0) return { parent: null, shared, reason: nth > 0 ? "new conversation" : null };
    const parent = shares.indexOf(shared);
    const [own, theirs] = [messages[shared], conversations[parent].messages[shared]];
    let reason = `history differs at message ${shared}`;
    if (own?.role === "assistant" && theirs?.role === "assistant") reason = `another reply at message ${shared}`;
    if (!own || !theirs) reason = `the same up to message ${shared - 1}`;
    if (JSON.stringify(tools) !== JSON.stringify(conversations[parent].tools)) reason += ", other tools";
    return { parent, shared, reason };
  });
}

/** The longest is most likely the agent's own, and not a title or a probe. */
export function mainOf(conversations) {
  const sizes = conversations.map(({ messages, tools }) => messages.length + (tools?.length ? 0.5 : 0));
  return sizes.lastIndexOf(Math.max(...sizes));
}

/** `nodes` are `{ parent, reason, name, size, href }`. */
export function tree(title, nodes, chosen) {
  const [rows, placed] = [[], new Set()];
  const place = (nth, depth) => {
    if (placed.has(nth)) return;
    placed.add(nth);
    const { name, size, reason, href } = nodes[nth];
    rows.push(h(depth ? "a.forked" : "a", { href, "aria-current": nth === chosen, "--depth": Math.min(depth, MAX_INDENT) },
      h("b", name), h("small", size), reason && h("span.reason", reason)));
    nodes.forEach((node, child) => node.parent === nth && place(child, depth + 1));
  };
  nodes.forEach((node, nth) => node.parent === null && place(nth, 0));
  // Samples can each take up what the other said, and then neither is a root.
  nodes.forEach((_, nth) => place(nth, 0));
  return h("nav.tree", { "aria-label": title }, h("h2", title), rows);
}
