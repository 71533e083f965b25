// The list of sessions, with its filters. The address's parameters are those of the search.

import { get, keepFresh, reporting } from "./api.js";
import { fill, h, select } from "./dom.js";
import { compact, count, decimal, lasted, moment, oneLine, plain, state } from "./format.js";
import { current, here, link, note } from "./route.js";
import { summaryCards } from "./summary.js";

const PAGE = 100;
const STATES = ["open", "finished", "aborted", "expired"];
const TIMES = [
  ["", "Any time"],
  ["600", "10 min"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
];
// Each heading, its sort, and whether it holds numbers.
const COLUMNS = [
  ["Session"],
  ["Group", "group"],
  ["State", "state"],
  ["Reward", "reward", true],
  ["Calls", "calls", true],
  ["Tokens out", "tokens", true],
  ["Duration", "duration", true],
  ["Started", "started"],
  ["Meta"],
];

export async function sessionsPage(params, signal) {
  const [cards, results] = [h("section.cards"), h("section")];
  let asked = 0;
  let shown = "";
  const refresh = async () => {
    const [turn, query] = [++asked, current().params];
    const found = await get("viewer/sessions", { ...query, limit: PAGE }, signal);
    const now = JSON.stringify([query, found]);
    if (turn !== asked || now === shown) return found;
    shown = now;
    const focused = results.contains(document.activeElement) && document.activeElement.hash;
    fill(cards, summaryCards(found.summary));
    fill(results, table(found, query), pager(found, query));
    [...results.querySelectorAll("a")]
      .find((a) => a.hash === focused)
      ?.focus({ preventScroll: true });
    return found;
  };
  const { summary } = await refresh();
  // Reading logs is too much work to repeat unasked.
  keepFresh(signal, () => current().params.said || refresh());
  return [filters(params, Object.keys(summary.queues), () => reporting(refresh)), cards, results];
}

function filters(params, queues, changed) {
  let typing;
  const oninput = ({ target }) => {
    note({
      [target.name]: target.type === "checkbox" ? target.checked || null : target.value,
      offset: null,
    });
    clearTimeout(typing);
    typing = setTimeout(changed, 150);
  };
  const field = (name, placeholder, more) =>
    h("input", {
      name,
      placeholder,
      "aria-label": placeholder,
      value: params[name],
      autocomplete: "off",
      ...more,
    });
  const range = (label, name) =>
    h(
      "span.range",
      label,
      ["min", "max"].map((end) =>
        field(`${end}_${name}`, end, {
          type: "number",
          step: "any",
          "aria-label": `${end} ${name}`,
        }),
      ),
    );
  const choice = (name, label, options) =>
    select({ name, "aria-label": label }, options, params[name]);
  const names = (any, all) => [
    ["", any],
    ...[...new Set(all)].filter(Boolean).map((name) => [name, name]),
  ];
  return h(
    "div.filters",
    { oninput, role: "search" },
    field("text", "Search sessions", {
      "data-key": "/",
      title: "In the id, the group, the meta and the end reason",
    }),
    field("said", "Search messages", {
      title: "In the conversations, read in the order of the list",
    }),
    field("group", "Group"),
    choice("queue", "Queue", names("Any queue", [...queues, params.queue])),
    choice("state", "State", names("Any state", STATES)),
    choice("within_s", "Started within", TIMES),
    range("Reward", "reward"),
    range("Tokens", "tokens"),
    h(
      "label",
      h("input", { type: "checkbox", name: "failed", checked: params.failed === "true" }),
      "Failed calls",
    ),
    h("a", { href: link("sessions") }, "Clear"),
  );
}

function table({ sessions, summary, next }, query) {
  if (!sessions.length) {
    if (next !== null) return h("p.empty", "None of the sessions read so far says that.");
    const isFiltered = Object.keys(query).some((name) => name !== "sort" && name !== "ascending");
    if (isFiltered) return h("p.empty", "No session passes these filters.");
    return h(
      "p.empty",
      "No sessions yet. Record one with ",
      h("code", "rollway run"),
      ", and it will show here.",
    );
  }
  const heading = ([label, sort, numeric]) => {
    const isSorted = sort === (query.sort ?? "started");
    const href = here({ sort, ascending: (isSorted && !query.ascending) || null, offset: null });
    const order = isSorted && (query.ascending ? "ascending" : "descending");
    return h(
      numeric ? "th.number" : "th",
      { "aria-sort": order },
      sort ? h("a", { href }, label) : label,
    );
  };
  const [low, high] = [summary.histogram[0]?.min, summary.histogram.at(-1)?.max];
  const level = (reward) => (reward === null || low === high ? 0 : (reward - low) / (high - low));
  return h(
    "table.sessions.card",
    h("thead", h("tr", COLUMNS.map(heading))),
    h(
      "tbody",
      sessions.map((session) => row(session, level(session.reward), query.said)),
    ),
  );
}

function row(session, level, find) {
  const { id, group, reward, calls, failed_calls, end_reason, agent_exit, meta } = session;
  const isPlain = [null, session.state, "agent_exit"].includes(end_reason);
  const remark = [!isPlain && oneLine(end_reason), agent_exit && `exit ${agent_exit}`];
  const fields = meta?.constructor === Object ? Object.entries(meta) : [["meta", meta]];
  return h(
    "tr",
    h("td.id", h("a", { href: link("rollout", { id, find }), title: id, "data-stop": "" }, id)),
    h(
      "td",
      group &&
        h("a.quiet", { href: link("sessions", { group, sort: "reward" }), title: group }, group),
    ),
    h("td", state(session.state), h("span.muted", " ", remark.filter(Boolean).join(", "))),
    h(
      "td.number",
      decimal(reward),
      h(reward === null ? "span.level.none" : "span.level", { "--part": level }),
    ),
    h(
      "td.number",
      failed_calls > 0 && h("span.bad", `${count(failed_calls)} failed of `),
      count(calls),
    ),
    h("td.number", compact(session.output_tokens)),
    h("td.number", lasted(session)),
    h("td.muted", moment(session.started_at)),
    h("td.muted", oneLine(fields.map(([name, value]) => `${name}=${plain(value)}`).join(" "))),
  );
}

function pager({ sessions, summary, next }, query) {
  const offset = Number(query.offset ?? 0);
  const range = `${count(offset + 1)}–${count(next ?? summary.sessions)} of ${count(summary.sessions)}`;
  if (!summary.sessions) return null;
  return h(
    "div.row.pager",
    h(
      "span.muted",
      query.said ? `Read the messages of sessions ${range}, and found ${sessions.length}` : range,
    ),
    offset > 0 &&
      h(
        "a.button",
        {
          href: here({ offset: query.said ? null : Math.max(0, offset - PAGE) || null }),
          "data-key": "[",
        },
        query.said ? "Start again" : "Previous",
      ),
    next !== null &&
      h(
        "a.button",
        { href: here({ offset: next }), "data-key": "]" },
        query.said ? "Read on" : "Next",
      ),
  );
}
