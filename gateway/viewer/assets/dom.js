// Builds elements. Every string goes in as text, with what would hide or reorder text spelled out.

// Controls but tab and newline, direction overrides, invisible spaces and tags, half characters.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}\ud800-\udfff]/gu;
const FIRST_CHARS = 1500;
const FIRST_LINES = 12;
const LAST_CHARS = 300;
const LAST_LINES = 4;
const MORE_CHARS = 100_000;

export function visible(text) {
  return text.replace(UNSEEN, (unseen) => {
    const code = unseen.codePointAt(0);
    if (code < 0x20) return String.fromCodePoint(0x2400 + code);
    return `⟨U+${code.toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;

export function fill(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity).filter(isGiven)) {
    all.append(child instanceof Node ? child : visible(String(child)));
  }
  element.replaceChildren(all);
  return element;
}

function build(element, classes, children) {
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (!isGiven(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, name === "value" ? value : visible(String(value)));
  }
  return fill(element, children);
}

/** `h("a.chip", { href }, "text", child)`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

/** A block of text of any length, of which only the two ends are laid out until more is asked for. */
export function longText(text, selector = "div.text", first = null) {
  const block = h(selector);
  const between = (at) => (text.codePointAt(at - 1) > 0xffff ? at + 1 : at);
  const last = between(
    text.length - text.slice(-LAST_CHARS).split("\n").slice(-LAST_LINES).join("\n").length,
  );
  const from = (start, wanted) => {
    // A little more is not worth a click.
    const end = last - wanted < LAST_CHARS ? last : between(wanted);
    const onclick = ({ target }) => target.replaceWith(...from(end, end + MORE_CHARS));
    const more = h(
      "button.more",
      { onclick },
      `${(last - end).toLocaleString("en")} more characters`,
    );
    return [h("span", text.slice(start, end)), ...(end < last ? [more] : [])];
  };
  const head = first ?? text.slice(0, FIRST_CHARS).split("\n", FIRST_LINES).join("\n").length;
  return fill(block, from(0, head), text.slice(last));
}

/** A fold whose content is made when it first opens. */
export function fold(summary, content, open = false) {
  const details = h("details", { open }, h("summary", { "data-stop": "" }, summary));
  const make = () => details.append(fill(h("div.folded"), content()));
  if (open) make();
  else details.addEventListener("toggle", make, { once: true });
  return details;
}

/**
 * A list whose items are made in batches as they come near the window. `reveal` goes to one.
 * `height` is a guess at an item's, in pixels.
 */
export function lazyList(items, render, { batch = 20, height = 60 } = {}) {
  const batches = [];
  const make = (holder) => {
    if (!holder.classList.contains("unmade")) return;
    const start = batches.indexOf(holder) * batch;
    watcher.unobserve(holder);
    fill(
      holder,
      items.slice(start, start + batch).map((item, nth) => render(item, start + nth)),
    );
    holder.classList.remove("unmade");
  };
  const watcher = new IntersectionObserver(
    (seen) => seen.forEach(({ isIntersecting, target }) => isIntersecting && make(target)),
    { rootMargin: "600px" },
  );
  for (let start = 0; start < items.length; start += batch) {
    const guess = Math.min(batch, items.length - start) * height;
    batches.push(h("div.unmade", { "--guess": `${guess}px` }));
    watcher.observe(batches.at(-1));
  }
  batches.slice(0, 1).forEach(make);
  const list = h("div", batches);
  list.reveal = (index) => {
    const nth = Math.floor(index / batch);
    if (!(index in items)) return;
    // Its neighbours too, or it would move when they are made.
    batches.slice(Math.max(0, nth - 1), nth + 2).forEach(make);
    const item = batches[nth].children[index % batch];
    list.querySelector(".revealed")?.classList.remove("revealed");
    item.classList.add("revealed");
    requestAnimationFrame(() => {
      item.scrollIntoView();
      item.querySelector("[data-stop]")?.focus({ preventScroll: true });
    });
  };
  return list;
}

/** Names and their values. Those without a value are left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => isGiven(value));
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

export const notice = (...words) => h("p.notice", words);
