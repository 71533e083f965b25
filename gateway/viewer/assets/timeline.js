// Where a rollout's time went: in calls to the model, or between them, in the agent and its tools.

import { canvas, swatch } from "./charts.js";
import { h, svg } from "./dom.js";
import { duration, percent } from "./format.js";

/** The stretches in which no call ran, each with the call that ended it. Calls may overlap. */
export function gapsOf(calls) {
  const gaps = new Map();
  let busyUntil = Infinity;
  for (const call of calls.toSorted((one, other) => one.started_at_ms - other.started_at_ms)) {
    const end = call.started_at_ms + call.duration_ms;
    if (call.started_at_ms > busyUntil) gaps.set(call, call.started_at_ms - busyUntil);
    busyUntil = busyUntil === Infinity ? end : Math.max(busyUntil, end);
  }
  return gaps;
}

export const startOf = (calls) =>
  calls.reduce((start, call) => Math.min(start, call.started_at_ms), Infinity);

export function timeline(calls, linkTo) {
  if (!calls.length) return null;
  const start = startOf(calls);
  const total = calls.reduce(
    (last, call) => Math.max(last, call.started_at_ms + call.duration_ms - start),
    0,
  );
  const gaps = gapsOf(calls);
  const between = [...gaps.values()].reduce((sum, gap) => sum + gap, 0);
  const scale = 1000 / (total || 1);
  const bar = (name, y, from, ms) =>
    svg(`rect.${name}`, {
      x: (from - start) * scale,
      width: Math.max(0.8, ms * scale),
      y,
      height: 44,
    });
  const marks = (call, nth) => {
    const { started_at_ms: began, duration_ms, ttft_ms, outcome } = call;
    const gap = gaps.get(call);
    return svg(
      "a",
      { href: linkTo(nth), tabindex: -1 },
      svg(
        "title",
        `Call ${nth}: ${outcome} in ${duration(duration_ms)}, first byte at ${duration(ttft_ms)}`,
        gap ? `, after ${duration(gap)} of tools` : "",
      ),
      bar(outcome === "ok" ? "model" : "failed", 0, began, duration_ms),
      outcome === "ok" && ttft_ms > 0 && bar("waiting", 0, began, ttft_ms),
      gap && bar("tools", 56, began - gap, gap),
    );
  };
  const share = (ms) => ` ${duration(ms)} · ${percent(ms, total)}`;
  return h(
    "figure.card.timeline",
    h(
      "figcaption",
      h("h2", "Timeline"),
      h(
        "span.legend",
        swatch("model", "Model", share(total - between)),
        swatch("waiting", "of which before the first byte"),
        swatch("tools", "Tools", share(between)),
        calls.some((call) => call.outcome !== "ok") && swatch("failed", "Not ok"),
      ),
    ),
    h(
      "div.plot",
      h("div.y", h("span", "model"), h("span", "tools")),
      canvas("svg", calls.map(marks)),
      h(
        "div.x",
        [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", part ? duration(total * part) : "0")),
      ),
    ),
  );
}
