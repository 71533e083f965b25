// A rollout's calls. Each one's bodies are fetched when it is unfolded.

import { explain, ofSession } from "./api.js";
import { facts, fill, fold, h, lazyList, longText } from "./dom.js";
import { bytes, compact, count, duration, indented, mode, moment, state } from "./format.js";
import { note } from "./route.js";
import { gapsOf, startOf } from "./timeline.js";

const FIRST_CHARS = 20_000;
const HEADINGS = [
  "#",
  "Request",
  "Outcome",
  "Mode",
  "At",
  "Tools before",
  "First byte",
  "Duration",
  "In",
  "Out",
  "Tries",
];

export function callsTab(params, signal, calls) {
  if (!calls.length) return h("p.empty", "This rollout has no ended call.");
  const [start, gaps] = [startOf(calls), gapsOf(calls)];
  const row = (call, nth) => {
    const cells = [
      h("span.muted", nth),
      `${call.method} ${call.path}`,
      [state(call.outcome), h("span.muted", " ", call.status)],
      mode(call.mode),
      duration(call.started_at_ms - start),
      duration(gaps.get(call) ?? null),
      duration(call.ttft_ms),
      duration(call.duration_ms),
      ...["input_tokens", "output_tokens"].map((name) =>
        call.usage ? compact(call.usage[name]) : "–",
      ),
      call.attempts.length || "–",
    ];
    const made = fold(
      cells.map((cell) => h("span", cell)),
      () => detail(params.id, call, signal),
      String(nth) === params.call,
    );
    made.firstChild.addEventListener("click", () => note({ call: made.open ? null : nth }));
    return made;
  };
  const list = lazyList(calls, row, { batch: 40, height: 29 });
  if (params.call) list.reveal(Number(params.call));
  return h(
    "div.card.calls",
    h(
      "div.headings",
      HEADINGS.map((heading) => h("span", heading)),
    ),
    list,
  );
}

function detail(id, call, signal) {
  const bodies = h("div.pair", h("p.muted", "Loading the bodies…"));
  ofSession(id, "bodies", { request_id: call.request_id }, signal).then(
    ({ request, response }) =>
      fill(
        bodies,
        body("Request", request, call.request_bytes),
        body("Response", response, call.response_bytes),
      ),
    (error) => fill(bodies, h("p.bad", explain(error))),
  );
  const tokens = (name) => (call.usage?.[name] ? count(call.usage[name]) : null);
  return [
    facts({
      "Request id": h("code", call.request_id),
      Started: moment(call.started_at_ms),
      "Cached tokens": tokens("cached_tokens"),
      "Reasoning tokens": tokens("reasoning_tokens"),
    }),
    call.attempts.length > 0 &&
      h(
        "table.attempts",
        h(
          "thead",
          h(
            "tr",
            ["Attempt", "Upstream", "Waited before", "Status", "Failure"].map((name) =>
              h("th", name),
            ),
          ),
        ),
        h(
          "tbody",
          call.attempts.map(({ upstream, delay_ms, status, reason }, nth) =>
            h(
              "tr",
              h("td", nth + 1),
              h("td", upstream),
              h("td", duration(delay_ms)),
              h("td", status ?? "–"),
              h("td.bad", reason),
            ),
          ),
        ),
      ),
    bodies,
  ];
}

function body(name, { text, base64 }, size) {
  const holder = h("div.body");
  const draw = (indent) =>
    fill(holder, longText(base64 ?? (indent ? indented(text) : text), "pre", FIRST_CHARS));
  const save = () => {
    const content = text ?? Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: `${name.toLowerCase()}.txt` }).click();
    URL.revokeObjectURL(href);
  };
  draw(false);
  return h(
    "div",
    h(
      "div.row.toolbar",
      h("h2", name),
      h("span.muted", bytes(size), base64 && ", not UTF-8, in base64"),
      h(
        "label",
        h("input", { type: "checkbox", onchange: ({ target }) => draw(target.checked) }),
        "Indent",
      ),
      h("button", { onclick: save }, "Save"),
    ),
    holder,
  );
}
