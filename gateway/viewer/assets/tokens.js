// A sample as the trainer gets it: each token, coloured by its mask, logprob or weight version.

import { trace } from "./api.js";
import { tree } from "./branches.js";
import { canvas, swatch } from "./charts.js";
import { facts, fill, h, lazyList, notice, svg } from "./dom.js";
import { compact, count, counted, decimal, oneLine } from "./format.js";
import { link, note } from "./route.js";
import { vocabularyOf } from "./vocabulary.js";

const COLOURINGS = ["mask", "logprob", "version"];
const VERSION_COLOURS = 6;
/** Of a long stretch that is not trained, only this many tokens at each end show at first. */
const ENDS = 32;
const BLOCK = 600;

export async function tokensTab(params, signal) {
  const { samples } = await trace(params.id, "samples", signal);
  if (!samples.length) {
    return h(
      "p.empty",
      "This rollout has no samples. Token ids are recorded for calls that go through tito: see ",
      h("code", "--tito"),
      ".",
    );
  }
  const chosen = Object.hasOwn(samples, params.sample) ? Number(params.sample) : 0;
  const sample = samples[chosen];
  const vocabulary = await vocabularyOf(sample.tokenizer_sha256, signal);
  const nodes = samples.map(({ parent, fork_reason, main, token_ids }, nth) => ({
    parent,
    reason: [!main && "side call", fork_reason].filter(Boolean).join(": ") || null,
    name: `Sample ${nth}`,
    size: `${compact(token_ids.length)} tokens`,
    href: link("rollout", { id: params.id, tab: "tokens", sample: nth, colour: params.colour }),
  }));
  return [
    vocabulary.missing && notice(`Ids are shown in place of text: ${vocabulary.missing}.`),
    h(
      "div.split",
      h("aside", tree("Samples", nodes, chosen), about(sample)),
      sheet(sample, vocabulary, params),
    ),
  ];
}

function about(sample) {
  const trained = sample.logprobs.filter((_, at) => sample.loss_mask[at]);
  const hash = (sha256) => h("code", { title: sha256 }, sha256.slice(0, 12));
  return facts({
    Tokens: count(sample.token_ids.length),
    Trained: count(trained.length),
    Turns: count(sample.turns.length),
    "Mean logprob": decimal(
      trained.length ? trained.reduce((sum, one) => sum + one) / trained.length : null,
    ),
    Logprobs: sample.logprob_kind,
    Truncated: sample.truncated && h("span.bad", "yes"),
    Tokenizer: hash(sample.tokenizer_sha256),
    Template: hash(sample.template_sha256),
  });
}

/** The sample cut into its trained turns and what lies between them. */
function stretchesOf({ turns, token_ids }) {
  const stretches = [];
  const reach = (end) => {
    const start = stretches.at(-1)?.end ?? 0;
    if (end > start) stretches.push({ start, end });
  };
  turns.forEach((turn, nth) => {
    reach(turn.start);
    stretches.push({ start: turn.start, end: turn.end, turn, nth });
  });
  reach(token_ids.length);
  return stretches;
}

function sheet(sample, vocabulary, params) {
  const { token_ids: ids, loss_mask: mask, logprobs, weight_versions: spans } = sample;
  const versions = [...new Set(spans.map((span) => span.version))];
  const versionAt = new Int32Array(ids.length).fill(-1);
  spans.forEach(({ start, end, version }) => versionAt.fill(versions.indexOf(version), start, end));
  const tone = (nth) => (nth < 0 ? "unversioned" : `version${nth % VERSION_COLOURS}`);

  const token = (text, at) => {
    const span = h(
      mask[at] ? `span.trained.${tone(versionAt[at])}` : "span",
      text.replaceAll("\n", "↵\n") || "·",
    );
    if (mask[at]) span.style.setProperty("--part", doubt(logprobs[at]));
    span.dataset.at = at;
    return span;
  };
  // A block may start inside a character, so the decoder gets a run-up.
  const run = (start, end) => {
    const lead = Math.min(start, 3);
    return vocabulary
      .spell(ids.slice(start - lead, end))
      .slice(lead)
      .map((text, nth) => token(text, start + nth));
  };
  const whole = (start, end) => {
    const starts = Array.from(
      { length: Math.ceil((end - start) / BLOCK) },
      (_, nth) => start + nth * BLOCK,
    );
    return lazyList(starts, (from) => h("div", run(from, Math.min(end, from + BLOCK))), {
      batch: 1,
      height: 500,
    });
  };
  const row = ({ start, end, turn, nth }) => {
    const text = h("div.tokens");
    const onclick = () => fill(text, whole(start, end));
    if (turn || end - start < 4 * ENDS) onclick();
    else {
      const more = h("button.more", { onclick }, `${count(end - start - 2 * ENDS)} more tokens`);
      fill(text, run(start, start + ENDS), more, run(end - ENDS, end));
    }
    const gutter = turn
      ? h(
          "a.gutter",
          {
            href: "#",
            "data-stop": "",
            title: `Sampled with ${JSON.stringify(turn.sampling)}`,
            onclick: (event) => go(event, nth),
          },
          h("span", `turn ${nth}`),
          h("small", count(end - start)),
          h(turn.finish === "length" ? "small.bad" : "small", turn.finish),
        )
      : h("div.gutter", h("span", "prompt"), h("small", count(end - start)));
    return h("article.message", { "data-role": turn ? "assistant" : "prompt" }, gutter, text);
  };

  const stretches = stretchesOf(sample);
  const list = lazyList(stretches, row, { batch: 4, height: 110 });
  const reveal = (turn) => list.reveal(stretches.findIndex((stretch) => stretch.nth === turn));
  const go = (event, turn) => {
    event.preventDefault();
    note({ turn });
    reveal(turn);
  };
  if (params.turn) reveal(Number(params.turn));

  const pointed = h("span.pointed", "Point at a token for its id and logprob");
  const onmouseover = ({ target }) => {
    const { at } = target.dataset;
    if (at === undefined) return;
    const version = versions[versionAt[at]];
    fill(
      pointed,
      `position ${at} · id ${ids[at]} · mask ${mask[at]}`,
      mask[at] === 1 &&
        ` · logprob ${decimal(logprobs[at])} · p ${decimal(Math.exp(logprobs[at]))}`,
      version !== undefined && ` · weights ${oneLine(version)}`,
    );
  };
  const legends = {
    mask: [swatch("trained", "Trained (mask 1)"), swatch("masked", "Prompt (mask 0)")],
    logprob: [0, -1, -2.5, -5].map((logprob) =>
      h(
        "span.swatch",
        h("i.trained", { "--part": doubt(logprob) }),
        logprob === -5 ? "−5 or less" : String(logprob).replace("-", "−"),
      ),
    ),
    version: versions.length
      ? versions.map((version, nth) => swatch(`trained.${tone(nth)}`, oneLine(version)))
      : "No weight version was reported",
  };
  const [legend, chooser] = [h("span.legend"), h("span.choice")];
  const all = h(
    "div",
    h(
      "div.pinned",
      h("div.row.toolbar", chooser, legend, pointed),
      overview(sample, (at) => tone(versionAt[at]), go),
    ),
    h("div.card", { onmouseover }, list),
  );
  const colour = (chosen) => {
    const next = COLOURINGS[(COLOURINGS.indexOf(chosen) + 1) % COLOURINGS.length];
    const button = (name) =>
      h(
        "button",
        {
          "aria-pressed": String(name === chosen),
          "data-key": name === next && "m",
          onclick: () => (note({ colour: name }), colour(name)),
        },
        name === "version" ? "weight version" : name,
      );
    all.dataset.colour = chosen;
    fill(chooser, COLOURINGS.map(button));
    fill(legend, legends[chosen]);
  };
  colour(COLOURINGS.includes(params.colour) ? params.colour : "logprob");
  return all;
}

/** From 0 for a sure token to 1 for a very unlikely one. */
const doubt = (logprob) => Math.min(1, Math.sqrt(Math.max(0, -logprob) / 5));

/** The whole sample in one strip, with a mark for each turn. */
function overview({ turns, token_ids, logprobs }, toneAt, go) {
  const scale = 1000 / token_ids.length;
  const mark = ({ start, end }, nth) => {
    const mean = logprobs.slice(start, end).reduce((sum, one) => sum + one, 0) / (end - start || 1);
    const place = { x: start * scale, width: Math.max(1, (end - start) * scale), height: 100 };
    return svg(
      `rect.trained.${toneAt(start)}`,
      { ...place, "--part": doubt(mean), onclick: (event) => go(event, nth) },
      svg("title", `Turn ${nth}: ${counted(end - start, "token")}, mean logprob ${decimal(mean)}`),
    );
  };
  return canvas("svg.overview", turns.map(mark));
}
