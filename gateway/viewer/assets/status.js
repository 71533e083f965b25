// The gateway: its throughput and errors over time, its upstreams and its sidecars.

import * as api from "./api.js";
import { bars, figure, swatch } from "./charts.js";
import { facts, fill, h } from "./dom.js";
import { compact, count, decimal, isStaged, mode, moment, plain, state } from "./format.js";

const COLUMNS = 60;
const OUTCOMES = ["ok", "cancelled", "error", "cut", "refused"];

export async function statusPage(_, signal) {
  const page = h("div.status");
  const refresh = async () => {
    const [status, { readings }] = await Promise.all([
      api.status(signal),
      api.get("viewer/history", {}, signal),
    ]);
    // Drawing again would drop what is being copied.
    if (!getSelection().isCollapsed && page.isConnected) return;
    fill(
      page,
      status
        ? sections(status, readings)
        : h(
            "p.empty",
            "No gateway is running here: this is a data folder, served by ",
            h("code", "rollway view"),
            ".",
          ),
    );
  };
  await refresh();
  api.keepFresh(signal, refresh);
  return page;
}

function sections(status, readings) {
  const { version, paused, sessions, calls, upstreams, sidecars, egress } = status;
  const section = (title, cards) =>
    cards.length > 0 && h("section", h("h2", title), h("div.hops", cards));
  const { proxy, origins, ...policy } = egress;
  const proxies = { http_proxy: proxy.http ?? "none", https_proxy: proxy.https ?? "none" };
  return [
    h(
      "section.head",
      h(
        "div.row",
        h("h1", "Gateway"),
        state(paused ? "paused" : "running"),
        h("span.muted", `rollway ${version}`),
      ),
      facts({
        "Open sessions": count(sessions.open),
        "Ended, still stored": count(sessions.ended),
        ...described(calls, "Calls "),
      }),
    ),
    h("section.cards.even", charts(readings)),
    section("Upstreams", Object.values(upstreams).map(hop)),
    section("Sidecars", Object.values(sidecars).map(hop)),
    section("Egress", [
      h(
        "div.card",
        facts(described({ ...proxies, ...policy }, "", true)),
        facts(described(origins)),
      ),
    ]),
    section("Export", status.export ? [h("div.card", facts(described(status.export)))] : []),
  ];
}

/** Any fields, in words. Those that hold nothing are left out. */
function described(fields, prefix = "", keepFalse = false) {
  const words = (value) => {
    if (typeof value === "boolean") return value ? "yes" : keepFalse && "no";
    if (typeof value === "number") return count(value);
    if (value === null || typeof value !== "object") return value;
    const inner = Object.entries(value).filter(([, one]) => one !== null && one !== false);
    return (
      inner
        .map(([name, one]) => (Array.isArray(value) ? plain(one) : `${name}: ${plain(one)}`))
        .join(", ") || null
    );
  };
  return Object.fromEntries(
    Object.entries(fields ?? {}).map(([name, value]) => [
      prefix + name.replaceAll("_", " "),
      words(value),
    ]),
  );
}

function hop({
  name,
  kind,
  mode: how,
  state: phase,
  paused,
  members,
  last_output: output,
  last_failure,
  pid,
  ...rest
}) {
  const member = (one) =>
    h(
      "tr",
      h("td", h("code", one.url)),
      h("td", mode(one.mode)),
      h("td", state(one.state)),
      h("td.number", `${one.active} active`),
    );
  return h(
    isStaged(how) ? "article.card.staged" : "article.card",
    h(
      "div.row",
      h("h3", name),
      kind !== "upstream" && kind !== how && h("span.muted", kind),
      mode(how),
      phase && state(phase),
      paused && state("paused"),
    ),
    isStaged(how) &&
      h(
        "p",
        how === "mock"
          ? "No model answers here: the replies are made up."
          : "These replies are recordings.",
      ),
    facts({ pid, ...described(rest) }),
    members && h("table", h("tbody", members.map(member))),
    last_failure && h("p.bad", `Last failure: ${last_failure}`),
    output?.length > 0 && [h("div.label", "Last output"), h("pre", output.join("\n"))],
  );
}

function charts(readings) {
  const stride = Math.ceil((readings.length - 1) / COLUMNS) || 1;
  const kept = readings.filter((_, nth) => nth % stride === 0 || nth === readings.length - 1);
  const steps = kept
    .slice(1)
    .map((reading, nth) => {
      // A step that has only just begun would give a wild rate.
      const seconds = Math.max(5, (reading.at_ms - kept[nth].at_ms) / 1000);
      const rates = OUTCOMES.map((name) => [
        name,
        (reading.calls[name] - kept[nth].calls[name]) / seconds,
      ]);
      return {
        at_ms: reading.at_ms,
        in_flight: reading.calls.in_flight,
        ...Object.fromEntries(rates),
      };
    })
    .slice(-COLUMNS);
  const chart = (title, aside, series) => {
    const top = Math.max(
      0,
      ...steps.map((step) => series.reduce((sum, [name]) => sum + step[name], 0)),
    );
    const columns = steps.map((step) => ({
      parts: series.map(([name, tone]) => [tone, step[name]]),
      title: `${moment(step.at_ms)}: ${series.map(([name]) => `${decimal(step[name])} ${name.replace("_", " ")}`).join(", ")}`,
    }));
    const unused = Array.from({ length: COLUMNS - columns.length }, () => ({ parts: [] }));
    const from = readings.at(-1).at_ms - COLUMNS * stride * 5000;
    return figure(title, aside, bars([...unused, ...columns], top), {
      x: [moment(from), "now"],
      y: [top ? compact(top) : "", "0"],
    });
  };
  return [
    chart(
      "Throughput",
      h("span.legend", swatch("model", "ok"), swatch("failed", "failed"), "calls a second"),
      [
        ["ok", "model"],
        ["cancelled", "waiting"],
        ["error", "failed"],
        ["cut", "failed"],
      ],
    ),
    chart(
      "Errors",
      h("span.legend", swatch("failed", "failed"), swatch("tools", "refused"), "a second"),
      [
        ["error", "failed"],
        ["cut", "failed"],
        ["refused", "tools"],
      ],
    ),
    chart("In flight", "calls", [["in_flight", "model"]]),
  ];
}
