// The keyboard. A key works the element whose `data-key` it is, and j and k walk the `data-stop`s.

function step(by) {
  const stops = [...document.querySelectorAll("main [data-stop]")].filter((stop) =>
    stop.checkVisibility(),
  );
  const at = stops.indexOf(document.activeElement);
  const next =
    at < 0 ? stops.find((stop) => stop.getBoundingClientRect().top > 40) : stops[at + by];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  const bound = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (event.key === "j" || event.key === "k") step(event.key === "j" ? 1 : -1);
  else if (bound?.matches("input")) bound.focus();
  else if (bound) bound.click();
  else return;
  event.preventDefault();
}
