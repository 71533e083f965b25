// One message of a conversation, in Chat's shape. Tool calls, results and thinking are folded.

import { fold, h, longText } from "./dom.js";
import { counted, oneLine, plain } from "./format.js";

const UNFOLDED_CHARS = 20_000;

/** An image or a file is named and never loaded. */
function partText(part) {
  if (part.type === "text") return part.text;
  const source = part.image_url?.url ?? plain(part.file ?? part);
  return `[${part.type}, not loaded: ${source.length > 200 ? `${source.slice(0, 200)}…` : source}]`;
}

const textOf = ({ content }) =>
  Array.isArray(content) ? content.map(partText).join("\n\n") : (content ?? "");
const thinkingOf = (message) => message.reasoning_content ?? message.reasoning ?? "";
const callsOf = (message) => (message.tool_calls ?? []).map((call) => call.function);

/** All that a message says. The ids of tool calls are left out, since they are random. */
export function wording(message) {
  const calls = callsOf(message).map((call) => `${call.name} ${call.arguments}`);
  return [thinkingOf(message), textOf(message), ...calls].filter(Boolean).join("\n");
}

/** A model can write anything as arguments, so what is no JSON object is shown as written. */
function argumentsOf(call) {
  try {
    return Object.entries(
      JSON.parse(call.arguments.trimStart().startsWith("{") ? call.arguments : ""),
    );
  } catch {
    return [["not a JSON object", call.arguments]];
  }
}

function toolCall(call, open) {
  const named = argumentsOf(call);
  const preview = oneLine(named.map(([, value]) => plain(value)).join(" · "));
  const content = () =>
    named.map(([name, value]) => [
      h("div.label", name),
      longText(plain(value), "pre", UNFOLDED_CHARS),
    ]);
  return fold([h("b.tool", oneLine(call.name)), h("span.preview", preview)], content, open);
}

function foldedText(label, text, open) {
  const lines = text.trimEnd().split("\n").length;
  const summary = [
    label && h("b", label),
    h("span.preview", oneLine(text) || "(empty)"),
    lines > 1 && h("small", counted(lines, "line")),
  ];
  return fold(summary, () => longText(text, "pre", UNFOLDED_CHARS), open);
}

/** `href` is a link to this very message. */
export function messageRow(message, index, { open = false, href = null } = {}) {
  const [text, thinking, calls] = [textOf(message), thinkingOf(message), callsOf(message)];
  const isFolded = message.role === "tool" || message.role === "system";
  const isEmpty = !isFolded && !text && !thinking && !calls.length;
  return h(
    "article.message",
    { "data-role": message.role },
    h(
      "a.gutter",
      { href, "data-stop": href && !isFolded && "" },
      h("span", message.role),
      h("small", index),
    ),
    h(
      "div.said",
      thinking !== "" && foldedText("thinking", thinking, open),
      isFolded
        ? foldedText(null, text, open)
        : text.trim() !== "" && longText(text.trim(), "div.text", open ? UNFOLDED_CHARS : null),
      calls.map((call) => toolCall(call, open)),
      isEmpty && h("span.muted", "(empty)"),
    ),
  );
}
