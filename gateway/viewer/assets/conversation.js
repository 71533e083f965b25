// A rollout's conversation: its branches beside the messages of one.

import { trace } from "./api.js";
import { forksOf, mainOf, tree } from "./branches.js";
import { fill, fold, h, lazyList, longText, notice } from "./dom.js";
import { counted, oneLine } from "./format.js";
import { messageRow, wording } from "./messages.js";
import { here, link, note } from "./route.js";

export async function conversationTab(params, signal) {
  const { conversations, unread_calls: unread = [] } = await trace(
    params.id,
    "conversations",
    signal,
  );
  const warning =
    unread.length > 0 &&
    notice(
      `${counted(unread.length, "call")} could not be shown whole here. Of the first, ${oneLine(unread[0].problem)}. The Calls tab has the bodies.`,
    );
  if (!conversations.length) return [warning, h("p.empty", "This rollout has no conversation.")];
  const chosen = Object.hasOwn(conversations, params.branch)
    ? Number(params.branch)
    : mainOf(conversations);
  const forks = forksOf(conversations);
  const nodes = forks.map((fork, branch) => ({
    ...fork,
    name: `Branch ${branch}`,
    size: counted(conversations[branch].messages.length, "message"),
    href: link("rollout", { id: params.id, branch, message: fork.shared || null }),
  }));
  return [
    warning,
    h(
      "div.split",
      h("aside", tree("Branches", nodes, chosen), toolList(conversations[chosen].tools ?? [])),
      transcript(conversations[chosen].messages, chosen, forks[chosen], params),
    ),
  ];
}

function toolList(tools) {
  const entry = ({ function: { name, description, ...rest } }) =>
    fold(oneLine(name), () => [
      longText(description ?? ""),
      longText(JSON.stringify(rest, null, 1), "pre"),
    ]);
  return (
    tools.length > 0 &&
    h(
      "div.tools",
      fold(`${counted(tools.length, "tool")} offered`, () => tools.map(entry)),
    )
  );
}

function transcript(messages, branch, fork, params) {
  const [holder, found] = [h("div.card"), h("span.muted")];
  let [find, open, list] = [params.find ?? "", false, null];
  const draw = () => {
    const says = (index) =>
      !find || wording(messages[index]).toLowerCase().includes(find.toLowerCase());
    const shown = [...messages.keys()].filter(says);
    const row = (index) => {
      const href = link("rollout", { id: params.id, branch, message: index });
      const made = messageRow(messages[index], index, { open, href });
      if (fork.parent !== null && index === fork.shared) {
        made.prepend(h("div.fork", `Leaves branch ${fork.parent}: ${fork.reason}`));
      }
      return made;
    };
    fill(found, find && `${shown.length} of `, counted(messages.length, "message"));
    fill(holder, (list = lazyList(shown, row, { height: 48 })));
  };
  const oninput = ({ target }) => {
    note({ find: (find = target.value), message: null });
    draw();
  };
  const onclick = ({ target }) => {
    fill(target, (open = !open) ? "Fold all" : "Unfold all");
    draw();
  };
  draw();
  if (params.message && !find) list.reveal(Number(params.message));
  return h(
    "div",
    h(
      "div.row.toolbar",
      h("input", {
        placeholder: "Find in messages",
        "aria-label": "Find in messages",
        value: find,
        oninput,
        "data-key": "/",
      }),
      found,
      h("button", { onclick, "data-key": "e" }, "Unfold all"),
      h(
        "a.button",
        { href: here({ branch, message: messages.length - 1, find: null }) },
        "Go to the end",
      ),
    ),
    holder,
    messages.at(-1)?.role !== "assistant" &&
      h(
        "p.notice.unanswered",
        "No whole reply follows. ",
        h("a", { href: link("rollout", { id: params.id, tab: "calls" }) }, "See why"),
      ),
  );
}
