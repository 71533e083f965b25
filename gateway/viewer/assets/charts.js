// Small charts that stretch to their box.

import { h, svg } from "./dom.js";

/** A drawing 1000 wide and 100 high, whatever its size on screen. */
export const canvas = (selector, ...shapes) =>
  svg(selector, { viewBox: "0 0 1000 100", preserveAspectRatio: "none" }, shapes);

/** `parts` are `[class, value]`, stacked from the bottom. A bar with an `href` is a link. */
export function bars(columns, top) {
  const bar = ({ parts, title, href }) =>
    h(
      href ? "a" : "div",
      { href, title, "aria-label": title },
      parts.map(([name, value]) => value > 0 && h(`i.${name}`, { "--part": value / top })),
    );
  return h("div.bars", columns.map(bar));
}

/** `points` are `{ value, title }`, evenly spaced. */
export function line(points, low, high) {
  const width = 1000 / points.length;
  const y = (value) => (high === low ? 50 : 96 - (92 * (value - low)) / (high - low));
  const path = points.map(({ value }, nth) => `${(nth + 0.5) * width},${y(value)}`);
  return canvas(
    "svg.line",
    svg("path", { d: `M${path[0]}L${path.join("L")}` }),
    points.map(({ title }, nth) =>
      svg("rect", { x: nth * width, width, height: 100 }, svg("title", title)),
    ),
  );
}

/** A titled chart, with the labels at the ends of its axes. */
export function figure(title, aside, chart, { x, y = [] }) {
  return h(
    "figure.card",
    h("figcaption", h("h2", title), h("div.muted", aside)),
    h(
      "div.plot",
      h(
        "div.y",
        y.map((label) => h("span", label)),
      ),
      chart,
      h(
        "div.x",
        x.map((label) => h("span", label)),
      ),
    ),
  );
}

export const swatch = (name, ...label) => h("span.swatch", h(`i.${name}`), label);
