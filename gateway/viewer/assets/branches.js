// A rollout's branches as a tree, each under the one that it left, with the reason.

import { h } from "./dom.js";
import { oneLine } from "./format.js";
import { wording } from "./messages.js";

const MAX_INDENT = 5;

/** Lays the conversations in a tree of messages, and says how far each follows an earlier one. */
function overlaps(conversations) {
  const root = { next: new Map(), first: null };
  return conversations.map(({ messages }, nth) => {
    let [node, overlap] = [root, { parent: null, shared: 0 }];
    for (const message of messages) {
      const key = `${message.role} ${wording(message)}`;
      if (node.next.has(key))
        overlap = { parent: node.next.get(key).first, shared: overlap.shared + 1 };
      else node.next.set(key, { next: new Map(), first: nth });
      node = node.next.get(key);
    }
    return overlap;
  });
}

/** What it was asked tells one sub-agent from another. */
function newTask(messages) {
  const reply = messages.findIndex(({ role }) => role === "assistant");
  const task = reply < 0 ? messages.at(-1) : messages[reply - 1];
  return task ? `new conversation: ${oneLine(wording(task))}` : "new conversation";
}

/** For each conversation: the earlier one that it shares most with, how much, and why it left. */
export function forksOf(conversations) {
  return overlaps(conversations).map(({ parent, shared }, nth) => {
    const { messages, tools } = conversations[nth];
    if (parent === null) return { parent, shared, reason: nth > 0 ? newTask(messages) : null };
    const [own, theirs] = [messages[shared], conversations[parent].messages[shared]];
    let reason = `history differs at message ${shared}`;
    if (own?.role === "assistant" && theirs?.role === "assistant")
      reason = `another reply at message ${shared}`;
    if (!own || !theirs) reason = `the same up to message ${shared - 1}`;
    if (JSON.stringify(tools) !== JSON.stringify(conversations[parent].tools))
      reason += ", other tools";
    return { parent, shared, reason };
  });
}

/** The longest is most likely the agent's own, and not a title or a probe. */
export function mainOf(conversations) {
  const sizes = conversations.map(
    ({ messages, tools }) => messages.length + (tools?.length ? 0.5 : 0),
  );
  return sizes.lastIndexOf(Math.max(...sizes));
}

/** `nodes` are `{ parent, reason, name, size, href }`. */
export function tree(title, nodes, chosen) {
  const [rows, placed] = [[], new Set()];
  const place = (nth, depth) => {
    if (placed.has(nth)) return;
    placed.add(nth);
    const { name, size, reason, href } = nodes[nth];
    rows.push(
      h(
        depth ? "a.forked" : "a",
        { href, "aria-current": nth === chosen, "--depth": Math.min(depth, MAX_INDENT) },
        h("b", name),
        h("small", size),
        reason && h("span.reason", reason),
      ),
    );
    nodes.forEach((node, child) => node.parent === nth && place(child, depth + 1));
  };
  nodes.forEach((node, nth) => node.parent === null && place(nth, 0));
  // Samples can each take up what the other said, and then neither is a root.
  nodes.forEach((_, nth) => place(nth, 0));
  return h("nav.tree", { "aria-label": title }, h("h2", title), rows);
}
