// Above the list: what the sessions that pass the filters add up to.

import { bars, figure, line } from "./charts.js";
import { facts, h } from "./dom.js";
import { compact, count, counted, decimal, moment, percent } from "./format.js";
import { here } from "./route.js";

export function summaryCards(summary) {
  const { sessions, states, rewarded, mean_reward, groups, flat_groups, with_failed_calls } =
    summary;
  const share = (part, all, title) =>
    h("span", { title }, count(part), h("small", percent(part, all)));
  const totals = h(
    "div.card.totals",
    facts({
      Sessions: count(sessions),
      Open: count(states.open ?? 0),
      "Mean reward": decimal(mean_reward),
      "No reward": share(
        sessions - rewarded - (states.open ?? 0),
        sessions,
        "Ended without a reward",
      ),
      "Failed calls": h(
        "a",
        { href: here({ failed: true, offset: null }) },
        share(with_failed_calls, sessions, "Sessions with a call that failed"),
      ),
      "Flat groups": share(
        flat_groups,
        groups,
        `Of ${counted(groups, "group")} with two rewards or more, those whose rewards are all equal`,
      ),
    }),
  );
  if (!rewarded) return [totals, h("div.card.empty.wide", "No rewards to chart")];
  return [totals, histogram(summary), trend(summary)];
}

function histogram({ histogram: bins, rewarded }) {
  const top = Math.max(...bins.map((bin) => bin.count));
  const column = ({ min, max, count: sessions }) => ({
    parts: [["model", sessions]],
    title:
      sessions > 0 &&
      `${counted(sessions, "session")} with reward ${decimal(min)}${min === max ? "" : ` to ${decimal(max)}`}`,
    href: sessions > 0 && here({ min_reward: min, max_reward: max, offset: null }),
  });
  const ends = new Set([decimal(bins[0].min), decimal(bins.at(-1).max)]);
  return figure("Rewards", counted(rewarded, "session"), bars(bins.map(column), top), {
    x: [...ends],
    y: [compact(top), "0"],
  });
}

function trend({ trend: runs, histogram: bins }) {
  const [low, high] = [bins[0].min, bins.at(-1).max];
  const from = (run) => moment(run.started_at * 1000);
  const point = (run) => ({
    value: run.mean_reward,
    title: `${decimal(run.mean_reward)} over ${counted(run.count, "session")} from ${from(run)}`,
  });
  return figure(
    "Mean reward",
    `${counted(runs[0].count, "session")} a point`,
    line(runs.map(point), low, high),
    { x: [from(runs[0]), from(runs.at(-1))], y: [decimal(high), decimal(low)] },
  );
}
